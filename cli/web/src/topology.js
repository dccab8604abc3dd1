// The page of one topology. Its diagnosis and its actions are also shown on its components' pages.

import { html } from "../vendor/preact.js";
import { Actions } from "./actions.js";
import { buildPath, usePoll } from "./api.js";
import { Chart } from "./chart.js";
import { ComponentPage } from "./component.js";
import {
  formatAge,
  formatBytes,
  formatCount,
  formatDuration,
  formatLag,
  formatQuantity,
  getLoad,
} from "./format.js";
import { Graph } from "./graph.js";
import { Savepoints } from "./savepoints.js";
import { ErrorText, joinStackTraces } from "./stack-traces.js";
import {
  Alert,
  Badge,
  Card,
  defineNumericColumn,
  EmptyState,
  getStatusVariant,
  Meter,
  renderPolled,
  Stat,
  Table,
} from "./widgets.js";

/** Renders the text between backticks as code. @param {string} text */
const renderInlineCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));

/** @param {{view: TopologyView}} props */
const Diagnosis = ({ view: { verdict: diagnosis, problems, unmeasured: measurementError } }) => html`
  <div class="diagnosis ${getStatusVariant(diagnosis.pace)}">
    <strong class="dot" role="status">${renderInlineCode(diagnosis.headline)}</strong>
    <span>${renderInlineCode(diagnosis.advice || measurementError || "")}</span>
  </div>
  ${joinStackTraces(problems).map((problem) => html`<${Alert}><${ErrorText} text=${problem} renderSummary=${renderInlineCode} /><//>`)}`;

/** @param {{view: TopologyView}} props */
function Stats({ view }) {
  const { status, latencyP50, latencyP99, checkpointAge, checkpointDuration } = view;
  const [largestLag] = view.components
    .flatMap(({ name, lag }) => (lag ? [{ name, ...lag }] : []))
    .toSorted((a, b) => b.amount - a.amount);
  const checkpoint = status.lastCheckpoint;
  return html`
    <dl class="stats">
      <${Stat} label="Throughput" value=${view.measured ? `${formatCount(view.throughput)}/s` : null}>tuples from spouts<//>
      <${Stat} label="Latency" value=${latencyP50 && formatDuration(latencyP50)}>${latencyP99 ? `median; p99 ${formatDuration(latencyP99)}` : "spout to sink"}<//>
      <${Stat} label="Lag" value=${largestLag && formatLag(largestLag.amount, largestLag.unit)}>${largestLag ? `${largestLag.trend}, in ${largestLag.name}` : "not reported by any source"}<//>
      <${Stat} label="Checkpoint" value=${checkpointAge === null ? checkpoint && `${formatAge(checkpoint.time)} ago` : `${formatDuration(Math.max(1, Math.round(checkpointAge)))} ago`}>
        ${checkpoint ? [`#${checkpoint.number}`, formatBytes(checkpoint.size), checkpointDuration && formatDuration(checkpointDuration)].filter(Boolean).join(" · ") : "none yet"}
      <//>
      <${Stat} label="Workers" value="${status.replicas ?? 0} / ${view.wantedWorkers}">${view.measured && formatQuantity(view.restarts, "restart")}<//>
      <${Stat} label="Dead letters" value=${status.deadLetters && formatCount(status.deadLetters.count)}>${status.deadLetters && formatBytes(status.deadLetters.size)}<//>
    </dl>`;
}

/** @param {ViewResponse} props */
function Charts({ view, history }) {
  const spouts = view.components.filter(({ lag }) => lag);
  const unit = spouts[0]?.lag?.unit ?? "records";
  /** @type {Record<string, import("./chart.js").Line[]>} */
  const lines = {
    throughput: [{ name: "tuples/s", getValue: (point) => point.throughput }],
    latency: [
      { name: "p50", getValue: (point) => point.p50 },
      { name: "p99", getValue: (point) => point.p99 },
    ],
    lag: spouts
      .filter(({ lag }) => lag?.unit === unit)
      .slice(0, 4)
      .map(({ name }) => ({ name, getValue: (point) => point.lags[name] })),
  };
  const placeholder = view.status.workers && !view.unmeasured ? "Measuring…" : "Nothing to measure now.";
  return html`
    <div class="columns">
      <${Chart} title="Throughput" history=${history} lines=${lines.throughput} formatValue=${formatCount} emptyText=${placeholder} />
      <${Chart} title="Latency" history=${history} lines=${lines.latency} formatValue=${formatDuration} emptyText=${history.length > 2 ? "No tuple has reached a sink recently." : placeholder} />
      <${Chart} title="Lag, in ${unit}" history=${history} lines=${lines.lag} formatValue=${(/** @type {number} */ amount) => formatLag(amount, unit)} emptyText=${spouts.length ? placeholder : "No spout reports its lag."} />
    </div>`;
}

/** @param {{view: TopologyView}} props */
function Components({ view }) {
  const rows = view.components.map((component) => [
    html`<a href="#${buildPath(view.namespace, view.name, component.name)}">${component.name}</a> ${view.verdict.bottleneck === component.name && html`<${Badge} variant="bad">bottleneck<//>`}`,
    component.kind,
    component.replicas,
    ...[
      formatCount(component.received),
      formatCount(component.emitted),
      formatCount(component.failed),
      html`<${Meter} ratio=${getLoad(component)} />`,
      html`<${Meter} ratio=${component.backpressured} variant="plain" />`,
      component.stateSize ? formatBytes(component.stateSize) : null,
    ].map((cell) => (view.measured ? cell : null)),
  ]);
  const columns = [
    "Name",
    "Kind",
    defineNumericColumn("Replicas"),
    defineNumericColumn("In/s"),
    defineNumericColumn("Out/s"),
    defineNumericColumn("Failed/s"),
    "Load",
    "Backpressure",
    defineNumericColumn("State"),
  ];
  return html`<${Card} title="Components"><${Table} columns=${columns} rows=${rows} /><//>`;
}

/** @param {{view: TopologyView}} props */
function Workers({ view }) {
  const rows = (view.status.workers ?? []).map(({ name, node, tasks }) => [
    name,
    node,
    Object.values(tasks).flat().length,
    view.memory[name] && formatBytes(view.memory[name]),
  ]);
  return html`
    <${Card} title="Workers">
      ${rows.length ? html`<${Table} columns=${["Name", "Node", defineNumericColumn("Tasks"), defineNumericColumn("Memory")]} rows=${rows} />` : html`<${EmptyState}>No worker is running tasks.<//>`}
    <//>`;
}

/** @param {{status: NonNullable<Status["autoscaling"]>}} props */
function Autoscaler({ status: { mode, workers, replicas, lastDecision, limitedBy } }) {
  const sizes = [
    formatQuantity(workers, "worker"),
    ...Object.entries(replicas ?? {}).map(
      ([name, count]) => `${formatQuantity(count, "replica")} of ${name}`,
    ),
  ];
  const rows = [
    [mode === "apply" ? "Applied" : "Recommended", sizes.join(", ")],
    ...(lastDecision ? [[`${formatAge(lastDecision.time)} ago`, lastDecision.message]] : []),
    ...(limitedBy ? [["Limited", limitedBy]] : []),
  ].map(([label, text]) => [label, html`<span class="wrap">${renderInlineCode(text)}</span>`]);
  return html`<${Card} title="Autoscaler"><${Table} columns=${["Item", "Detail"]} rows=${rows} /><//>`;
}

/** @param {{id: TopologyId}} props */
function Events({ id }) {
  /** @type {Polled<TopologyEvent[]>} */
  const events = usePoll(buildPath(id.namespace, id.name, "events"), 4000);
  /** @param {TopologyEvent} event */
  const renderRow = ({ time, isWarning, reason, message }) => [
    html`<${Badge} variant=${isWarning ? "warn" : "plain"}>${reason}<//>`,
    html`<span class="wrap">${message}</span>`,
    formatAge(time),
  ];
  return html`
    <${Card} title="Events">
      ${renderPolled(events, (items) => (items.length ? html`<${Table} columns=${["Reason", "Message", defineNumericColumn("Age")]} rows=${items.slice(0, 50).map(renderRow)} />` : html`<${EmptyState}>There are no recent events.<//>`))}
    <//>`;
}

/** @param {ViewResponse} props */
const Overview = ({ view, history }) => html`
  <${Stats} view=${view} />
  ${view.components.length > 0 && html`<${Graph} view=${view} /><${Charts} view=${view} history=${history} /><${Components} view=${view} />`}
  ${view.status.autoscaling && html`<${Autoscaler} status=${view.status.autoscaling} />`}
  <div class="columns"><${Workers} view=${view} /><${Events} id=${view} /></div>
  <${Savepoints} id=${view} />`;

/** @param {{id: TopologyId, component?: string, isLocal: boolean, onKilled: () => void}} props */
export function TopologyPages({ id, component, isLocal, onKilled }) {
  /** @type {Polled<ViewResponse>} */
  const polled = usePoll(buildPath(id.namespace, id.name), 1000);
  return renderPolled(polled, ({ view, history }) => {
    const { guarantee, guaranteeLimitedBy, eventTime } = view.status;
    return html`
      <div class="title">
        <h1>${view.name}</h1>
        <${Badge} variant=${getStatusVariant(view.phase)}>${view.phase}<//>
        <span class="note">
          ${guarantee && (guaranteeLimitedBy ? `at least once, because of ${guaranteeLimitedBy}` : "exactly once")}
          ${eventTime?.watermark && ` · watermark ${eventTime.watermark}`}
          ${eventTime?.heldBy && ` · held by ${eventTime.heldBy}`}
        </span>
        <${Actions} view=${view} isLocal=${isLocal} onKilled=${onKilled} />
      </div>
      <${Diagnosis} view=${view} />
      ${component ? html`<${ComponentPage} key=${component} view=${view} name=${component} />` : html`<${Overview} view=${view} history=${history} />`}`;
  });
}
