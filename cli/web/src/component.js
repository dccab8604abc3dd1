// The page of one component: its tasks and their skew, a sample of its tuples, and its dead letters.

import { html, useState } from "../vendor/preact.js";
import { buildPath } from "./api.js";
import { DeadLetters } from "./dead-letters.js";
import { formatBytes, formatCount, formatLag, formatPercent, formatQuantity, getLoad } from "./format.js";
import { LiveTuples } from "./tuples.js";
import { Badge, Card, defineNumericColumn, EmptyState, Meter, Stat, Table } from "./widgets.js";

/** @typedef {{view: TopologyView, component: ComponentView}} Props */

/** The metrics by which tasks can be sorted, highest first. @type {Record<string, (task: TaskMetrics) => number>} */
const SORT_KEYS = {
  index: () => 0,
  input: (task) => task.received,
  failures: (task) => task.failed,
  load: getLoad,
  backpressure: (task) => task.backpressured,
};

/** @param {Props} props */
function Tasks({ view, component: { tasks, inputs, hottestKey, hotKeyTask } }) {
  const [sortKey, setSortKey] = useState("index");
  const rates = tasks.map((task) => task.received);
  const maxRate = Math.max(...rates);
  const totalRate = rates.reduce((a, b) => a + b);
  const skew = [
    tasks.length > 1 &&
      totalRate > 0 &&
      `the busiest has ${((maxRate * tasks.length) / totalRate).toFixed(1)}× the mean`,
    hottestKey &&
      `the most frequent key is ${formatPercent(hottestKey)} of the input${hotKeyTask === null ? "" : `, in task ${hotKeyTask}`}`,
  ];
  const getSortValue = SORT_KEYS[sortKey];
  const sorted = [...tasks.entries()].sort(([, a], [, b]) => getSortValue(b) - getSortValue(a));
  const rows = sorted.map(([index, task]) => [
    html`${index} ${index === hotKeyTask && html`<${Badge} variant="warn">hot key<//>`}`,
    task.worker,
    ...[
      html`<${Meter} ratio=${maxRate ? task.received / maxRate : 0} variant="info" label=${formatCount(task.received)} />`,
      formatCount(task.emitted),
      formatCount(task.failed),
      html`<${Meter} ratio=${getLoad(task)} />`,
      html`<${Meter} ratio=${task.backpressured} variant="plain" />`,
      inputs.length ? formatPercent(task.queueFill) : null,
    ].map((cell) => (view.measured ? cell : null)),
  ]);
  const columns = [
    "Task",
    "Worker",
    inputs.length ? "In/s" : "Read/s",
    defineNumericColumn("Out/s"),
    defineNumericColumn("Failed/s"),
    "Load",
    "Backpressure",
    defineNumericColumn("Queue"),
  ];
  const selectSortKey = (/** @type {Event} */ event) =>
    setSortKey(/** @type {HTMLSelectElement} */ (event.target).value);
  const headerExtra = html`
    ${skew.filter(Boolean).join("; ")}
    ${tasks.length > 1 && html`<label>Sort by <select onChange=${selectSortKey}>${Object.keys(SORT_KEYS).map((key) => html`<option>${key}</option>`)}</select></label>`}`;
  return html`<${Card} title="Tasks" headerExtra=${headerExtra}><${Table} columns=${columns} rows=${rows} /><//>`;
}

/** Lists the subscriptions that lead to the component and away from it. @param {Props} props */
function Connections({ view, component }) {
  /** @param {string} role @param {string} name @param {ComponentView["inputs"][number]} input */
  const renderRow = (role, name, { stream, grouping, rate }) => [
    role,
    html`<a href="#${buildPath(view.namespace, view.name, name)}">${name}</a>`,
    stream,
    grouping,
    view.measured ? formatCount(rate) : null,
  ];
  const rows = [
    ...component.inputs.map((input) => renderRow("input", input.from, input)),
    ...view.components.flatMap(({ name, inputs }) =>
      inputs
        .filter(({ from }) => from === component.name)
        .map((input) => renderRow("subscriber", name, input)),
    ),
  ];
  const columns = ["Role", "Component", "Stream", "Grouping", defineNumericColumn("Tuples/s")];
  return (
    rows.length > 0 && html`<${Card} title="Connections"><${Table} columns=${columns} rows=${rows} /><//>`
  );
}

/** @param {{view: TopologyView, name: string}} props */
export function ComponentPage({ view, name }) {
  const component = view.components.find((component) => component.name === name);
  if (!component) return html`<${EmptyState}>${view.name} has no component “${name}”.<//>`;
  const { inputs, busy, waiting, chain, stateMemory, stateDisk, stateHitRatio } = component;
  /** @param {string} text */
  const ifMeasured = (text) => (view.measured ? text : null);
  return html`
    <h2 class="component-name">${name}</h2>
    <dl class="stats">
      <${Stat} label="Kind" value=${component.kind}>${chain === name ? "" : `chained to ${chain}`}<//>
      <${Stat} label="Replicas" value=${component.replicas}>${formatQuantity(component.tasks.length, "task")}<//>
      ${inputs.length ? html`<${Stat} label="In" value=${ifMeasured(`${formatCount(component.received)}/s`)}>${formatQuantity(inputs.length, "input")}<//>` : html`<${Stat} label="Lag" value=${component.lag && formatLag(component.lag.amount, component.lag.unit)}>waiting in its source<//>`}
      <${Stat} label="Out" value=${ifMeasured(`${formatCount(component.emitted)}/s`)}>${ifMeasured(`${formatCount(component.failed)} failed/s`)}<//>
      <${Stat} label="Load" value=${ifMeasured(formatPercent(getLoad(component)))}>${ifMeasured(`${formatPercent(busy)} busy, ${formatPercent(waiting)} waiting`)}<//>
      <${Stat} label="State" value=${component.stateSize ? formatBytes(component.stateSize) : null}>in the last checkpoint<//>
      ${stateMemory + stateDisk > 0 && html`<${Stat} label="In memory" value=${formatBytes(stateMemory)}>${stateDisk ? `${formatBytes(stateDisk)} on disk` : "nothing on disk"}<//>`}
      ${stateDisk > 0 && html`<${Stat} label="Hit rate" value=${stateHitRatio === null ? null : formatPercent(stateHitRatio)}>of lookups are in memory<//>`}
    </dl>
    <${Tasks} view=${view} component=${component} />
    <${Connections} view=${view} component=${component} />
    <div class="columns"><${LiveTuples} view=${view} component=${component} /><${DeadLetters} view=${view} component=${component} /></div>`;
}
