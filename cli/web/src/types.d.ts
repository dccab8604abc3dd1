// The types of the server's responses. The Rust types in cli/src and metrics/src document the fields.

interface TopologyId {
  namespace: string;
  name: string;
}

interface Status {
  replicas: number | null;
  workers: { name: string; node: string | null; tasks: Record<string, number[]> }[] | null;
  lastCheckpoint: { number: number; time: string; size: number; written: number } | null;
  deadLetters: { count: number; size: number; replayed?: number } | null;
  eventTime: { watermark: string | null; heldBy: string | null } | null;
  autoscaling: {
    mode: "apply" | "recommend";
    workers: number;
    replicas?: Record<string, number>;
    lastDecision: { time: string; message: string } | null;
    limitedBy: string | null;
  } | null;
  guarantee: string | null;
  guaranteeLimitedBy: string | null;
}

interface TopologySummary extends TopologyId {
  created: string;
  phase: string;
  suspended: boolean;
  wantedWorkers: number;
  problems: string[];
  status: Status;
}

interface TaskMetrics {
  received: number;
  emitted: number;
  failed: number;
  busy: number;
  waiting: number;
  runnable: number;
  backpressured: number;
  queueFill: number;
}

interface ComponentView extends TaskMetrics {
  name: string;
  kind: string;
  chain: string;
  replicas: number;
  mostReplicas: number;
  streams: string[];
  inputs: { from: string; stream: string; grouping: string; groupingLabel: string; rate: number }[];
  hottestKey: number | null;
  hotKeyTask: number | null;
  lag: { amount: number; unit: string; growth: number; trend: string } | null;
  stateSize: number | null;
  stateMemory: number;
  stateDisk: number;
  stateHitRatio: number | null;
  tasks: (TaskMetrics & { worker: string | null })[];
}

interface TopologyView extends TopologySummary {
  verdict: {
    pace: "KeepsUp" | "CatchingUp" | "Behind" | "Unknown";
    bottleneck: string | null;
    headline: string;
    advice: string;
  };
  measured: boolean;
  unmeasured: string | null;
  throughput: number;
  latencyP50: number | null;
  latencyP99: number | null;
  checkpointDuration: number | null;
  checkpointAge: number | null;
  restarts: number;
  memory: Record<string, number>;
  components: ComponentView[];
}

interface ChartPoint {
  time: number;
  throughput: number;
  p50: number | null;
  p99: number | null;
  decision: { time: string; message: string } | null;
  lags: Record<string, number>;
}

interface ViewResponse {
  view: TopologyView;
  history: ChartPoint[];
}

interface Cluster {
  context: string | null;
  topologies: TopologySummary[];
  nodes: Record<string, { slots: number | null; unschedulableReason: string | null }> | null;
  nodesError: string | null;
}

interface TopologyEvent {
  time: string;
  isWarning: boolean;
  reason: string;
  message: string;
}

interface SampledTuple {
  stream: string;
  task: number;
  tuple: string;
  binaryFields: string[];
}

interface DeadLetterPage {
  letters: { time: string; reason: string; tuple: string }[];
  count: number | null;
  pageSize: number;
}

interface ReplayCounts {
  retried: number;
  skipped: number;
}

interface Savepoint {
  time: string;
  destination: string;
  phase: "Copying" | "Saved" | "Failed";
  error?: string;
}

/** The latest response, and the latest error if that came after it. */
interface Polled<T> {
  data?: T;
  error?: string;
}

type Children = import("preact").ComponentChildren;
