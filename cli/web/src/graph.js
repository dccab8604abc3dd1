// A topology's graph: components coloured by load, and edges with their rates.

import { Graph as Dag, layout } from "../vendor/dagre.js";
import { html, useEffect, useMemo, useRef, useState } from "../vendor/preact.js";
import { buildPath } from "./api.js";
import { formatCount, formatPercent, formatQuantity, getLoad, getLoadVariant } from "./format.js";
import { Card } from "./widgets.js";

const MIN_NODE_WIDTH = 164;
const NODE_HEIGHT = 76;
/** The width of a node's margins and replica count, and the mean width of a character of its name. */
const NODE_PADDING = 60;
const CHARACTER_WIDTH = 8.4;
const EDGE_LABEL_SIZE = { width: 62, height: 34 };
const MAX_HEIGHT = 560;
/** Text is illegible below this scale, so a large graph scrolls. */
const MIN_LEGIBLE_SCALE = 0.65;

/** @typedef {{x: number, y: number}} Position */

/** The scroll position of each graph that has been shown, by the topology's path. @type {Map<string, [number, number]>} */
const scrollPositions = new Map();

/** @param {ComponentView[]} components */
function computeLayout(components) {
  const dag = new Dag({ multigraph: true });
  dag.setGraph({ rankdir: "LR", ranksep: 24, nodesep: 26, marginx: 24, marginy: 28 });
  for (const { name, inputs } of components) {
    const width = Math.max(MIN_NODE_WIDTH, NODE_PADDING + CHARACTER_WIDTH * name.length);
    dag.setNode(name, { width, height: NODE_HEIGHT });
    for (const [index, { from }] of inputs.entries())
      dag.setEdge(from, name, { ...EDGE_LABEL_SIZE, labelpos: "c" }, `${index}`);
  }
  layout(dag);
  return dag;
}

/** Returns an SVG path that is horizontal at each of the points. @param {Position[]} waypoints */
const buildCurve = ([first, ...rest]) =>
  rest.reduce((svgPath, { x, y }, index) => {
    const previous = rest[index - 1] ?? first;
    return `${svgPath} C${(previous.x + x) / 2},${previous.y} ${(previous.x + x) / 2},${y} ${x},${y}`;
  }, `M${first.x},${first.y}`);

/** @param {string} text @param {number} maxLength */
const truncateText = (text, maxLength) =>
  text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;

/** @param {{view: TopologyView, component: ComponentView, box: Position & {width: number, height: number}}} props */
function GraphNode({ view, component, box: { x, y, width, height } }) {
  const { name, kind, replicas, failed, backpressured } = component;
  const isBottleneck = view.verdict.bottleneck === name;
  const ratio = Math.min(1, getLoad(component));
  const variant = isBottleneck ? "bad" : view.measured ? getLoadVariant(ratio) : "plain";
  const flag = isBottleneck
    ? "bottleneck"
    : failed > 0
      ? `${formatCount(failed)} failed/s`
      : backpressured > 0.5
        ? "backpressured"
        : "";
  const label = [
    name,
    kind,
    formatQuantity(replicas, "replica"),
    view.measured && `load ${formatPercent(ratio)}`,
    flag,
  ]
    .filter(Boolean)
    .join(", ");
  return html`
    <a href="#${buildPath(view.namespace, view.name, name)}" aria-label=${label} class="graph-node ${variant} ${isBottleneck ? "bottleneck" : ""}">
      <title>${label}</title>
      <g transform="translate(${x - width / 2},${y - height / 2})">
        <rect class="body" width=${width} height=${height} rx="12" />
        <text class="name" x="14" y="25">${name}</text>
        <text class="note" x=${width - 14} y="25" text-anchor="end">×${replicas}</text>
        <text class="note" x="14" y="44">${component.inputs.length ? kind : `${kind} spout`}</text>
        <rect class="track" x="14" y="56" width="98" height="6" rx="3" />
        <rect class="fill" x="14" y="56" width=${view.measured ? Math.max(6, 98 * ratio) : 0} height="6" rx="3" />
        <text class="ratio" x=${width - 14} y="63" text-anchor="end">${view.measured ? formatPercent(ratio) : "–"}</text>
        ${
          flag &&
          html`
          <g class="flag ${isBottleneck ? "bad" : "warn"}">
            <rect x=${width / 2 - 50} y="-10" width="100" height="19" rx="9.5" />
            <text x=${width / 2} y="3.5" text-anchor="middle">${flag}</text>
          </g>`
        }
      </g>
    </a>`;
}

/** @param {{view: TopologyView}} props */
export function Graph({ view }) {
  const { components, measured, verdict: diagnosis } = view;
  const structureKey = JSON.stringify(
    components.map(({ name, inputs }) => [name, inputs.map(({ from }) => from)]),
  );
  const dag = useMemo(() => computeLayout(components), [structureKey]);
  const viewport = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [viewportWidth, setViewportWidth] = useState(1200);
  const [isZoomedOut, setZoomedOut] = useState(false);
  const { width = 1, height = 1 } = dag.graph();
  const scaleToFit = Math.min(1.15, viewportWidth / width, MAX_HEIGHT / height);
  const scale = isZoomedOut ? scaleToFit : Math.max(scaleToFit, MIN_LEGIBLE_SCALE);
  useEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setViewportWidth(contentRect.width - 1));
    observer.observe(/** @type {Element} */ (viewport.current));
    return () => observer.disconnect();
  }, []);
  const path = buildPath(view.namespace, view.name);
  const initialScroll = useRef(scrollPositions.get(path));
  useEffect(() => {
    const restored = initialScroll.current;
    initialScroll.current = undefined;
    if (restored) return viewport.current?.scrollTo(...restored);
    const position = dag.node(diagnosis.bottleneck ?? components[0].name);
    viewport.current?.scrollTo(position.x * scale - viewportWidth / 2, position.y * scale - MAX_HEIGHT / 2);
  }, [diagnosis.bottleneck, isZoomedOut]);

  /** @param {Event} event */
  const saveScroll = (event) => {
    const { scrollLeft, scrollTop } = /** @type {HTMLElement} */ (event.target);
    scrollPositions.set(path, [scrollLeft, scrollTop]);
  };

  const edges = components.flatMap(({ name, inputs }) =>
    inputs.map(({ from, stream, grouping, groupingLabel, rate }, index) => {
      const start = dag.node(from);
      const end = dag.node(name);
      const { x, y, points } = dag.edge(from, name, `${index}`);
      const waypoints = [
        { x: start.x + start.width / 2, y: start.y },
        ...points.slice(1, -1),
        { x: end.x - end.width / 2 - 6, y: end.y },
      ];
      const caption = stream === "default" ? groupingLabel : stream;
      return html`
        <g class="edge ${rate > 0 ? "flowing" : ""} ${stream === "errors" ? "errors" : ""}">
          <title>${from} to ${name}: stream ${stream}, ${grouping}</title>
          <path d=${buildCurve(waypoints)} stroke-width=${1.5 + Math.log10(1 + rate) / 3} marker-end="url(#arrow)" />
          <text x=${x} y=${y - 9} text-anchor="middle">${measured ? `${formatCount(rate)}/s` : ""}</text>
          <text x=${x} y=${y + 17} text-anchor="middle" class="note">${truncateText(caption, 14)}</text>
        </g>`;
    }),
  );
  const headerExtra = html`
    <span class="dot good">under 60% load</span><span class="dot warn">to 85%</span><span class="dot bad">at its limit</span>
    ${scaleToFit < MIN_LEGIBLE_SCALE && html`<button type="button" onClick=${() => setZoomedOut(!isZoomedOut)}>${isZoomedOut ? "Zoom in" : "Show all"}</button>`}`;
  return html`
    <${Card} title="Graph" headerExtra=${headerExtra}>
      <div class="graph" ref=${viewport} onScroll=${saveScroll} style=${{ maxHeight: `${MAX_HEIGHT + 20}px` }}>
        <svg width=${width * scale} height=${height * scale} viewBox="0 0 ${width} ${height}">
          <marker id="arrow" markerUnits="userSpaceOnUse" markerWidth="9" markerHeight="10" refX="3" refY="5"><path d="M0,0 L9,5 L0,10 z" /></marker>
          ${edges}
          ${components.map((component) => html`<${GraphNode} key=${component.name} view=${view} component=${component} box=${dag.node(component.name)} />`)}
        </svg>
      </div>
    <//>`;
}
