# Word count with a pystorm bolt. From this directory:
#
#   pip install pystorm && gale run word-count.yaml
#
# On a cluster, with any image that has Python and pystorm:
#
#   kubectl create configmap word-count --from-file=split.py
#   kubectl apply -f word-count.yaml
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: python-word-count
spec:
  workers:
    image: registry.example.com/pystorm:3
    volumes: [{name: scripts, configMap: {name: word-count}}]
    volumeMounts: [{name: scripts, mountPath: /scripts}]
    env: [{name: PYTHONPATH, value: /scripts}]
  spouts:
    text:
      generate:
        count: 1000
        records: [the cow jumped over the moon, the man went to a store]
  bolts:
    split:
      replicas: 2
      inputs: [{from: text, grouping: shuffle}]
      shell: {command: [python3, -m, split], outputs: {default: [word]}}
    count:
      inputs: [{from: split}]
      aggregate: {by: [word], compute: {count: "count()"}}
    show:
      inputs: [{from: count}]
      print: {}
