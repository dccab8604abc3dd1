//! Gives each worker an equal share of each chain's executors, so that only the remainder needs a
//! decision. The remainder is assigned by these criteria, in order: the least CPU weight, a
//! balanced executor count, the previous placement, and affinity to adjacent chains.
//!
//! Affinity comes from measured traffic. It ranks below the previous placement, so a change in
//! traffic alone never moves an executor.

use std::cmp::Reverse;

use super::{Placement, PlacementInput, PlacementStrategy, Traffic};
use crate::Plan;
use crate::graph::{Edge, Route};
use crate::spec::parse_quantity;

/// The affinity of the busiest edge. Affinities are integers, so that they have a total order.
const AFFINITY_SCALE: f64 = 10_240.0;

/// The default strategy, which spreads each chain evenly over the workers.
pub struct SpreadStrategy;

/// The number of executors of one chain that each worker gets.
struct ChainAllocation {
    head: usize,
    /// The CPU weight of one executor, in millicores. It is 0 if no component of the chain sets
    /// `cpu`.
    weight: u64,
    /// The workers that may run the chain.
    eligible_workers: Vec<usize>,
    /// For each executor, the worker that previously owned most of its keys.
    previous_workers: Vec<Option<usize>>,
    /// The number of executors allocated to each worker.
    shares: Vec<usize>,
    /// The number of executors that are not allocated yet.
    unassigned_count: usize,
}

/// The total CPU weight and executor count of each worker.
struct WorkerLoads {
    weights: Vec<u64>,
    counts: Vec<usize>,
    /// Each worker should get `base_count` executors, and `remainder` of the workers one more.
    base_count: usize,
    remainder: usize,
}

impl PlacementStrategy for SpreadStrategy {
    fn compute_placement(&self, plan: &Plan, input: &PlacementInput<'_>) -> Placement {
        let worker_count = input.nodes.len();
        if worker_count == 0 {
            return Placement::default();
        }
        let mut chains: Vec<_> =
            plan.iter_chain_heads().map(|head| ChainAllocation::new(plan, input, head)).collect();
        let executor_count: usize = chains.iter().map(|chain| chain.previous_workers.len()).sum();
        let mut loads = WorkerLoads {
            weights: vec![0; worker_count],
            counts: vec![0; worker_count],
            base_count: executor_count / worker_count,
            remainder: executor_count % worker_count,
        };
        for chain in &mut chains {
            let base_share = chain.unassigned_count / chain.eligible_workers.len();
            for worker in chain.eligible_workers.clone() {
                (0..base_share).for_each(|_| chain.add_executor(worker, &mut loads));
            }
        }

        // The most constrained chains go first: pinned, heavy, or with a large remainder.
        let mut order: Vec<_> = (0..chains.len()).collect();
        order.sort_by_key(|&index| {
            (
                chains[index].eligible_workers.len(),
                Reverse(chains[index].weight),
                Reverse(chains[index].unassigned_count),
            )
        });
        let (constrained, unconstrained): (Vec<_>, Vec<_>) =
            order.into_iter().partition(|&index| {
                chains[index].weight > 0 || chains[index].eligible_workers.len() < worker_count
            });
        let passes = [(&constrained, false), (&unconstrained, true), (&unconstrained, false)];
        for (index, is_sticky_pass) in passes.into_iter().flat_map(|(indexes, is_sticky_pass)| {
            indexes.iter().map(move |&index| (index, is_sticky_pass))
        }) {
            if chains[index].unassigned_count > 0 {
                let affinity = compute_affinity(plan, input, &chains, index);
                chains[index].assign_remainder(is_sticky_pass, &affinity, &mut loads);
            }
        }

        while rebalance_one_executor(&mut chains, &mut loads).is_some() {}

        let mut placement = Placement::default();
        for chain in chains {
            let names = plan
                .iter_chain(chain.head)
                .map(|component| plan.graph.components[component].name.clone());
            let assigned_workers = chain.assign_executors(plan, &placement);
            placement.0.extend(names.map(|name| (name, assigned_workers.clone())));
        }
        placement
    }
}

/// Moves an executor without CPU weight from the most loaded worker to the least loaded, if their
/// counts differ by two or more. Such a skew arises because the executors of a chain's remainder
/// need distinct workers.
fn rebalance_one_executor(chains: &mut [ChainAllocation], loads: &mut WorkerLoads) -> Option<()> {
    let counts = &mut loads.counts;
    let least_loaded = (0..counts.len()).min_by_key(|&worker| counts[worker])?;
    let most_loaded = (0..counts.len()).max_by_key(|&worker| counts[worker])?;
    let movable = chains.iter_mut().filter(|chain| {
        counts[most_loaded] > counts[least_loaded] + 1
            && chain.weight == 0
            && chain.eligible_workers.len() == counts.len()
            && chain.shares[most_loaded] > chain.shares[least_loaded]
    });
    let was_assigned = |chain: &ChainAllocation| {
        chain.previous_workers.iter().filter(|worker| **worker == Some(most_loaded)).count()
            >= chain.shares[most_loaded]
    };
    let chain = movable.min_by_key(|chain| was_assigned(chain))?;
    for shares in [&mut chain.shares, counts] {
        shares[most_loaded] -= 1;
        shares[least_loaded] += 1;
    }
    Some(())
}

impl WorkerLoads {
    fn has_capacity(&self, worker: usize) -> bool {
        self.counts[worker] < self.base_count + usize::from(self.remainder > 0)
    }
}

impl ChainAllocation {
    fn new(plan: &Plan, input: &PlacementInput<'_>, head: usize) -> Self {
        let components = &plan.graph.components;
        let executors = plan.layouts[head].executor_count;
        let worker_count = input.nodes.len();
        let pinned_node = components[head].scale.node.as_deref();
        let pinned_workers: Vec<_> = (0..worker_count)
            .filter(|&worker| pinned_node.is_some() && input.nodes[worker] == pinned_node)
            .collect();
        let cpus: f64 = plan
            .iter_chain(head)
            .filter_map(|index| parse_quantity(components[index].scale.cpu.as_ref()?))
            .sum();
        let previous_workers =
            input.previous_workers.get(&*components[head].name).map_or(&[][..], Vec::as_slice);
        ChainAllocation {
            head,
            weight: u64::from((1000.0 * cpus).ceil() as u32),
            eligible_workers: if pinned_workers.is_empty() {
                (0..worker_count).collect()
            } else {
                pinned_workers
            },
            previous_workers: (0..executors)
                .map(|executor| {
                    *previous_workers
                        .get((2 * executor + 1) * previous_workers.len() / (2 * executors))?
                })
                .collect(),
            shares: vec![0; worker_count],
            unassigned_count: executors,
        }
    }

    fn add_executor(&mut self, worker: usize, loads: &mut WorkerLoads) {
        self.shares[worker] += 1;
        self.unassigned_count -= 1;
        loads.weights[worker] += self.weight;
        loads.counts[worker] += 1;
        loads.remainder =
            loads.remainder.saturating_sub(usize::from(loads.counts[worker] > loads.base_count));
    }

    fn assign_remainder(
        &mut self,
        is_sticky_pass: bool,
        affinity: &[usize],
        loads: &mut WorkerLoads,
    ) {
        let base_share = self.previous_workers.len() / self.eligible_workers.len();
        let mut previous_counts = vec![0; self.shares.len()];
        self.previous_workers.iter().flatten().for_each(|&worker| previous_counts[worker] += 1);
        while self.unassigned_count > 0 {
            let was_assigned = |worker: usize| previous_counts[worker] > base_share;
            let candidates = self.eligible_workers.iter().copied().filter(|&worker| {
                self.shares[worker] == base_share
                    && (!is_sticky_pass || (was_assigned(worker) && loads.has_capacity(worker)))
            });
            let best = candidates.min_by_key(|&worker| {
                let weight = if self.weight > 0 { loads.weights[worker] } else { 0 };
                (
                    weight,
                    !loads.has_capacity(worker),
                    !was_assigned(worker),
                    Reverse(affinity[worker]),
                    loads.weights[worker],
                    loads.counts[worker],
                )
            });
            let Some(best) = best else { return };
            self.add_executor(best, loads);
        }
    }

    /// Returns the worker of each executor, preferring its previous worker, and then the worker of
    /// the task that forwards to it.
    fn assign_executors(mut self, plan: &Plan, placement: &Placement) -> Vec<usize> {
        let layout = &plan.layouts[self.head];
        let inputs = &plan.graph.components[self.head].inputs;
        let forward_edge = inputs.iter().find(|edge| edge.route == Route::Forward);
        let upstream_workers: Vec<_> = (0..layout.executor_count)
            .map(|executor| {
                placement.find_worker(
                    plan,
                    forward_edge?.from,
                    layout.get_executor_tasks(executor).start,
                )
            })
            .collect();
        let mut assigned_workers = vec![None; layout.executor_count];
        for preferences in [&self.previous_workers, &upstream_workers] {
            for (assigned_worker, preference) in assigned_workers
                .iter_mut()
                .zip(preferences)
                .filter(|(assigned_worker, _)| assigned_worker.is_none())
            {
                *assigned_worker = preference
                    .filter(|&worker| self.shares[worker] > 0)
                    .inspect(|&worker| self.shares[worker] -= 1);
            }
        }
        let mut free_slots = self
            .shares
            .iter()
            .enumerate()
            .flat_map(|(worker, &share)| std::iter::repeat_n(worker, share));
        assigned_workers
            .into_iter()
            .filter_map(|assigned_worker| assigned_worker.or_else(|| free_slots.next()))
            .collect()
    }
}

/// Returns, for each worker, how much of the chain's traffic would stay in that worker or on its
/// node.
fn compute_affinity(
    plan: &Plan,
    input: &PlacementInput<'_>,
    chains: &[ChainAllocation],
    index: usize,
) -> Vec<usize> {
    let head = chains[index].head;
    let mut affinity = vec![0; input.nodes.len()];
    let max_rate = input.traffic.values().copied().fold(0.0, f64::max);
    for (bolt, edge) in plan
        .graph
        .components
        .iter()
        .enumerate()
        .flat_map(|(bolt, component)| component.inputs.iter().map(move |edge| (bolt, edge)))
    {
        let endpoints = [plan.layouts[edge.from].chain_head, plan.layouts[bolt].chain_head];
        let adjacent = chains
            .iter()
            .filter(|other| endpoints == [head, other.head] || endpoints == [other.head, head]);
        for other in adjacent.filter(|other| other.head != head) {
            let traffic = compute_relative_traffic(plan, &input.traffic, max_rate, bolt, edge);
            let per_executor = (AFFINITY_SCALE * traffic) as usize / other.previous_workers.len();
            affinity
                .iter_mut()
                .zip(&other.shares)
                .for_each(|(affinity, share)| *affinity += per_executor * share);
        }
    }
    let mut by_node = std::collections::HashMap::new();
    input
        .nodes
        .iter()
        .zip(&affinity)
        .for_each(|(node, worker_affinity)| *by_node.entry(node).or_insert(0) += worker_affinity);
    input
        .nodes
        .iter()
        .zip(&affinity)
        .map(|(node, worker_affinity)| worker_affinity + by_node[node])
        .collect()
}

/// Returns the traffic of `edge` as a fraction of `max_rate`, which is that of the busiest edge. An
/// edge without a measurement gets an estimate from the graph.
fn compute_relative_traffic(
    plan: &Plan,
    traffic: &Traffic,
    max_rate: f64,
    bolt: usize,
    edge: &Edge,
) -> f64 {
    let components = &plan.graph.components;
    let stream = plan.graph.get_source_stream(edge);
    let key = [&components[bolt].name, &components[edge.from].name, &stream.name];
    match traffic.get(&key.map(String::clone)) {
        Some(rate) if max_rate > 0.0 => rate / max_rate,
        _ if stream.name == "errors" => 0.0,
        _ if stream.changelog.is_some()
            || stream.is_windowed
            || components[bolt].is_pre_aggregated() =>
        {
            0.1
        }
        _ => 1.0,
    }
}
