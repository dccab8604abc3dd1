# Finds the sellers of one category in three states.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q3}
spec:
  spouts:
    auctions:
      file: {path: auctions}
      decode: {format: json, fields: [id, seller, category]}
    persons:
      file: {path: persons}
      decode: {format: json, fields: [id, name, city, state]}
  bolts:
    offers:
      inputs: [{from: auctions}]
      filter: {where: category == 10}
    locals:
      inputs: [{from: persons}]
      filter: {where: "state in ['OR', 'ID', 'CA']"}
    pairs:
      inputs:
        - {from: offers, as: auction, key: [seller]}
        - {from: locals, as: person, key: [id]}
      join: {}
    rows:
      inputs: [{from: pairs}]
      map: {keep: [], set: {name: person.name, city: person.city, state: person.state, id: auction.id}}
    output:
      inputs: [{from: rows}]
      print: {}
