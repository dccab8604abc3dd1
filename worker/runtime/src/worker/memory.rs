//! Measures the container's memory usage, and warns before it reaches the limit.

use std::path::Path;
use std::time::Duration;

use gale_spi::WorkerHealth;

/// The usage at which status shows a warning. A table resize and a snapshot need the remainder.
const WARNING_PERCENT: u64 = 70;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The memory usage and the memory limit of the worker's container.
#[derive(Clone, Copy, Debug)]
pub struct MemoryUsage {
    /// The bytes that its processes use, excluding the page cache, which the kernel can reclaim.
    pub used: u64,
    /// The limit in bytes.
    pub limit: u64,
}

impl MemoryUsage {
    /// Reads the values of the innermost cgroup, of v2 or v1, that has a limit. Returns `None` if none has.
    pub fn from_cgroup() -> Option<MemoryUsage> {
        let memberships = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        memberships.lines().find_map(|line| {
            let (root, limit_file, usage_key, path) =
                match line.split_once(':')?.1.split_once(':')? {
                    ("", path) => ("/sys/fs/cgroup", "memory.max", "anon ", path),
                    ("memory", path) => {
                        ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ", path)
                    }
                    _ => return None,
                };
            // In a container, only the last ancestor exists: its own cgroup is mounted as the root.
            Path::new(path).ancestors().find_map(|cgroup| {
                let read_file = |file| {
                    std::fs::read_to_string(format!("{root}{}/{file}", cgroup.display())).ok()
                };
                // Without a limit, v1 has a huge number and v2 has `max`.
                let limit =
                    read_file(limit_file)?.trim().parse().ok().filter(|&limit| limit < 1 << 60)?;
                let used = read_file("memory.stat")?
                    .lines()
                    .find_map(|line| line.strip_prefix(usage_key)?.parse().ok())?;
                Some(MemoryUsage { used, limit })
            })
        })
    }
}

/// Returns half of the memory limit, or without one a quarter of the machine's memory. The rest is for
/// buffers, users' code, the page cache of the disk tier, and other processes.
pub fn get_default_memory_budget() -> usize {
    const BUDGET_ON_UNKNOWN_MACHINE: u64 = 2 << 30;
    let read_machine_size = || {
        let statistics = std::fs::read_to_string("/proc/meminfo").ok()?;
        let kibibytes = statistics.strip_prefix("MemTotal:")?.split_whitespace().next()?;
        Some(kibibytes.parse::<u64>().ok()? << 10)
    };
    let budget = MemoryUsage::from_cgroup().map(|usage| usage.limit / 2);
    budget.or_else(|| Some(read_machine_size()? / 4)).unwrap_or(BUDGET_ON_UNKNOWN_MACHINE) as usize
}

/// Warns in status while the usage is near the limit, because an OOM kill leaves no diagnostic.
pub(super) async fn monitor_memory(health: &WorkerHealth) {
    while let Some(MemoryUsage { used, limit }) = MemoryUsage::from_cgroup() {
        let problem = (100 * used >= WARNING_PERCENT * limit).then(|| {
            format!(
                "a worker uses over {WARNING_PERCENT}% of its limit of {} MiB; add workers, raise \
                 `workers.resources.limits.memory`, or lower `state.memoryBudget`",
                limit >> 20
            )
        });
        health.report("memory", problem);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
