//! The names of the metrics that the command line also reads.

/// Names the counter of tuples that a task has emitted.
pub const EMITTED: &str = "gale_tuples_emitted_total";
/// Names the counter of tuples sent to an `errors` stream.
pub const FAILED: &str = "gale_tuples_failed_total";
/// Names the counter of tuples that a task has started, or of records that a spout has read.
pub const RECEIVED: &str = "gale_tuples_received_total";
/// Names the counter of seconds spent in a component's code.
pub const BUSY: &str = "gale_busy_seconds_total";
/// Names the counter of seconds in which a server or child process has worked for a task.
pub const WAITING: &str = "gale_waiting_seconds_total";
/// Names the counter of seconds in which a sink has been writing to its server.
pub const PUBLISHING: &str = "gale_publishing_seconds_total";
/// Names the counter of seconds blocked by a downstream bolt.
pub const BACKPRESSURED: &str = "gale_backpressured_seconds_total";
/// Names the counter of seconds spent waiting for a CPU.
pub const RUNNABLE: &str = "gale_runnable_seconds_total";
/// Names the gauge of the fill ratio of a chain's input queue.
pub const QUEUE_FILL: &str = "gale_queue_fill_ratio";
/// Names the gauge of the share of the most frequent key.
pub const HOTTEST_KEY: &str = "gale_hottest_key_ratio";
/// Names the gauge of a spout's lag in records.
pub const LAG_RECORDS: &str = "gale_source_lag_records";
/// Names the gauge of a spout's lag in bytes.
pub const LAG_BYTES: &str = "gale_source_lag_bytes";
/// Names the gauge of a spout's lag in seconds.
pub const LAG_SECONDS: &str = "gale_source_lag_seconds";
/// Names the gauge of the partitions that a spout's task reads.
pub const PARTITIONS: &str = "gale_source_partitions";
/// Names the gauge of a chain's watermark.
pub const WATERMARK: &str = "gale_watermark_timestamp_seconds";
/// Names the histogram of end-to-end latency.
pub const LATENCY: &str = "gale_latency_seconds";
/// Names the gauge of the stored size of a component's state.
pub const STATE_SIZE: &str = "gale_state_size_bytes";
/// Names the gauge of the memory that a task's keyed state uses.
pub const STATE_MEMORY: &str = "gale_state_memory_bytes";
/// Names the gauge of the size of a task's state files on the local disk.
pub const STATE_DISK: &str = "gale_state_disk_bytes";
/// Names the counter of tuples whose key was looked up after the task began to spill.
pub const STATE_LOOKUPS: &str = "gale_state_lookups_total";
/// Names the counter of those lookups whose key was not in memory.
pub const STATE_MISSES: &str = "gale_state_misses_total";
/// Names the histogram of checkpoint durations.
pub const CHECKPOINT_DURATION: &str = "gale_checkpoint_duration_seconds";
/// Names the gauge of the completion time of the latest checkpoint.
pub const CHECKPOINT_TIME: &str = "gale_checkpoint_timestamp_seconds";
/// Names the gauge of the size of the latest checkpoint.
pub const CHECKPOINT_SIZE: &str = "gale_checkpoint_size_bytes";
/// Names the counter of runs that have failed.
pub const RESTARTS: &str = "gale_restarts_total";
/// Names the gauge of the process's resident memory.
pub const RESIDENT_MEMORY: &str = "process_resident_memory_bytes";
