// The home page: all topologies, and the nodes on which their workers run.

import { html } from "../vendor/preact.js";
import { buildPath, usePoll } from "./api.js";
import { formatAge, formatCount, formatQuantity } from "./format.js";
import {
  Badge,
  Card,
  defineNumericColumn,
  EmptyState,
  getStatusVariant,
  renderPolled,
  Table,
} from "./widgets.js";

/** Measuring needs a connection to each worker, so the number of measured topologies is limited. */
const MAX_MEASURED_TOPOLOGIES = 12;
const MAX_FREE_SLOTS = 48;

/** @param {{topology: TopologySummary}} props */
function LiveDiagnosis({ topology }) {
  /** @type {Polled<ViewResponse>} */
  const { data, error } = usePoll(buildPath(topology.namespace, topology.name), 2000);
  if (error) return html`<span class="note" title=${error}>Not measured</span>`;
  if (!data) return html`<span class="note">Measuring</span>`;
  const { verdict: diagnosis, measured, throughput } = data.view;
  return html`
    <span class="dot ${getStatusVariant(diagnosis.pace)}">${diagnosis.headline.replaceAll("`", "")}</span>
    ${measured && html`<span class="note"> · ${formatCount(throughput)}/s</span>`}`;
}

/** @param {{topologies: TopologySummary[]}} props */
function Topologies({ topologies }) {
  if (!topologies.length) {
    return html`<${EmptyState}>No topologies yet. Start one with <code>kubectl apply -f FILE</code>, and it appears here.<//>`;
  }
  const measured = topologies.filter(({ phase }) => phase === "Running").slice(0, MAX_MEASURED_TOPOLOGIES);
  const failingFirst = topologies.toSorted(
    (a, b) => Math.sign(b.problems.length) - Math.sign(a.problems.length),
  );
  const rows = failingFirst.map((topology) => {
    const { namespace, name, phase, problems, status } = topology;
    return [
      html`<a href="#${buildPath(namespace, name)}">${name}</a>`,
      namespace,
      html`<${Badge} variant=${getStatusVariant(phase)}>${phase}<//>`,
      problems.length
        ? html`<span class="dot bad truncate" title=${problems[0]}>${problems[0]}</span>`
        : measured.includes(topology)
          ? html`<${LiveDiagnosis} key=${buildPath(namespace, name)} topology=${topology} />`
          : null,
      `${status.replicas ?? 0} / ${topology.wantedWorkers}`,
      status.deadLetters && formatCount(status.deadLetters.count),
      formatAge(topology.created),
    ];
  });
  return html`<${Table} columns=${["Name", "Namespace", "Phase", "Health", defineNumericColumn("Workers"), defineNumericColumn("Dead letters"), defineNumericColumn("Age")]} rows=${rows} />`;
}

/** @param {{cluster: Cluster}} props */
function Nodes({ cluster: { topologies, nodes, nodesError } }) {
  const workers = topologies.flatMap((topology, index) =>
    (topology.status.workers ?? []).map(({ name, node }) => ({
      name,
      node: node ?? "this machine",
      topology,
      hue: 220 + index * 137,
    })),
  );
  const names = [...new Set([...Object.keys(nodes ?? {}), ...workers.map(({ node }) => node)])];
  const cards = names.map((node) => {
    const nodeWorkers = workers.filter((worker) => worker.node === node);
    const { slots = null, unschedulableReason = null } = nodes?.[node] ?? {};
    const freeSlotCount = Math.min(MAX_FREE_SLOTS, Math.max(0, (slots ?? 0) - nodeWorkers.length));
    return html`
      <li class="node">
        <h3>${node} ${unschedulableReason && html`<${Badge} variant="warn">${unschedulableReason}<//>`}</h3>
        <p class="note">${slots === null ? formatQuantity(nodeWorkers.length, "worker") : `${nodeWorkers.length} of ${formatQuantity(slots, "slot")}`}</p>
        <div class="slots">
          ${nodeWorkers.map(({ name, topology, hue }) => html`<a class="slot" style=${{ "--hue": `${hue}` }} title=${name} href="#${buildPath(topology.namespace, topology.name)}">${topology.name}</a>`)}
          ${Array.from({ length: freeSlotCount }, () => html`<span class="slot free">free</span>`)}
        </div>
      </li>`;
  });
  return html`
    ${nodesError && html`<${EmptyState}>Slots are not shown: ${nodesError}<//>`}
    ${cards.length ? html`<ul class="nodes">${cards}</ul>` : html`<${EmptyState}>No node has a worker.<//>`}`;
}

/** @param {{cluster: Polled<Cluster>}} props */
export const ClusterPage = ({ cluster }) => html`
  <h1>Cluster</h1>
  ${renderPolled(
    cluster,
    (data) => html`
    <${Card} title="Topologies" headerExtra=${data.topologies.length || null}><${Topologies} topologies=${data.topologies} /><//>
    <${Card} title="Nodes"><${Nodes} cluster=${data} /><//>`,
  )}`;
