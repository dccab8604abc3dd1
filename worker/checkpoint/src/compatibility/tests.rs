use super::*;

const SPEC: &str = "\
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: job}
spec:
  spouts:
    left: {generate: {}}
    right: {generate: {}}
    queue: {redis: {url: 'redis://redis', list: queue}}
  bolts:
    count: {inputs: [{from: left}], stateVersion: 2, aggregate: {by: [seq], compute: {total: count()}}}
    rank: {inputs: [{from: count}], top: {limit: 3, orderBy: total}}
    lines: {inputs: [{from: queue}], aggregate: {compute: {total: count()}}}
    pair:
      inputs: [{from: left, as: a, key: [seq]}, {from: right, as: b, key: [seq]}]
      join: {within: 1m}
";

fn build_graph(settings: &[&str]) -> Graph {
    let mut manifest = gale_manifest::Manifest::parse(SPEC).unwrap();
    for setting in settings {
        manifest.apply_override(setting).unwrap();
    }
    manifest.validate().unwrap()
}

/// Returns the names of the components that lose their state, or the reason for the rejection.
fn apply_change(settings: &[&str]) -> String {
    let mut components = derive_initial_states(&Manifest::default(), &build_graph(&[])).unwrap();
    components.values_mut().for_each(|state| state.items.push("item".into()));
    match derive_initial_states(
        &Manifest { components, ..Manifest::default() },
        &build_graph(settings),
    ) {
        Ok(states) => {
            let empty = states.iter().filter(|(_, state)| state.is_empty());
            format!(
                "empty: [{}]",
                empty.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
            )
        }
        Err(error) => error.to_string(),
    }
}

#[test]
fn each_change_keeps_the_state_or_discards_it_on_request_or_is_rejected() {
    #[rustfmt::skip]
    let cases: &[(&[&str], &str)] = &[
        (&[], "empty: []"),
        (&["bolts.count.stateVersion=3"], "empty: [count, rank]"),
        (&["bolts.count.stateVersion=1"], "`stateVersion` is 1, but its stored state has version 2"),
        (&["bolts.count.stateVersion=null"], "`stateVersion` is 0, but"),
        (&["bolts.count.aggregate.compute.total=sum(seq)"], "set a new `stateVersion`"),
        (&["bolts.count.aggregate.compute.sum=sum(seq)"], "empty: [rank]"),
        (&["bolts.lines.aggregate.compute={other: count()}"], "set a new `stateVersion`"),
        (&["bolts.pair=null"], "`pair` is gone from the spec"),
        (&["bolts.pair=null", "state.discard=[pair]"], "empty: []"),
        (&["bolts.pair.inputs[0].from=right", "bolts.pair.inputs[1].from=left"], "that of `inputs [left.default, right.default]`"),
        (&["bolts.rank.inputs[0].from=lines"], "empty: [rank]"),
        (&["spouts.left.stateVersion=1"], "while `count`, `pair` keeps its state"),
        (&["spouts.left.stateVersion=1", "spouts.left.keepDownstreamState=true"], "empty: [left]"),
        (&["spouts.right.stateVersion=1", "bolts.pair.stateVersion=1"], "empty: [pair, right]"),
        (&["spouts.queue.stateVersion=1"], "empty: [queue]"),
        (&["spouts.left=null", "spouts.new={generate: {}}", "bolts.count.inputs[0].from=new", "bolts.pair=null", "state.discard=[left, pair]"], "spec.spouts.new: it would read its input again"),
    ];
    for (settings, expected) in cases {
        let actual = apply_change(settings);
        assert!(actual.contains(expected), "{settings:?}: {actual}");
    }
}

#[test]
fn an_added_aggregate_requests_the_rows_of_all_its_inputs() {
    let mut components = derive_initial_states(&Manifest::default(), &build_graph(&[])).unwrap();
    components.values_mut().for_each(|state| state.segments.push(Default::default()));
    let graph = build_graph(&[
        "bolts.sum={inputs: [{from: count}, {from: lines}], aggregate: {compute: {sum: sum(total)}}}",
    ]);
    let states =
        derive_initial_states(&Manifest { components, ..Manifest::default() }, &graph).unwrap();
    for name in ["count", "lines"] {
        let items = states[name].items.iter().map(|item| Tuple::new(item).get(0).as_str());
        assert_eq!(Vec::from_iter(items), [Some(gale_spi::RESEND_ITEM)], "{name}");
    }
}
