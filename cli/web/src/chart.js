// A line chart over time.

import { html, useEffect, useRef } from "../vendor/preact.js";
import uPlot from "../vendor/uplot.js";
import { Card, EmptyState } from "./widgets.js";

const HEIGHT = 150;
/** No line is drawn between two points that are further apart. */
const MAX_GAP_SECONDS = 5;
const COLOURS = ["#3b82f6", "#d97706", "#0d9488", "#c026d3"];
/** These colours are legible in both themes, so a theme change does not recreate the chart. */
const AXIS = {
  stroke: "#7c879b",
  grid: { stroke: "#7c879b26", width: 1 },
  ticks: { show: false },
  font: "11px Inter, system-ui, sans-serif",
};

/** @typedef {{name: string, getValue: (point: ChartPoint) => number | null | undefined}} Line */
/** @typedef {{title: string, history: ChartPoint[], lines: Line[], formatValue: (value: number) => string, emptyText: string}} Props */

/** Returns the times and the points, with a null point in each gap. @param {ChartPoint[]} history */
const insertGaps = (history) =>
  history.flatMap((point, index) => {
    const hasGap = index > 0 && point.time - history[index - 1].time > MAX_GAP_SECONDS;
    return [...(hasGap ? [{ time: point.time - 1, point: null }] : []), { time: point.time, point }];
  });

/** Returns the autoscaler's decisions within the time of `history`. @param {ChartPoint[]} history */
function listDecisions(history) {
  const decisions = history.flatMap(({ decision }) => (decision ? [decision] : []));
  const messages = new Map(decisions.map(({ time, message }) => [Date.parse(time) / 1000, message]));
  return [...messages].filter(([time]) => time >= history[0].time);
}

/** Replaces the markers in the plot's overlay. @param {uPlot} plot @param {[number, string][]} decisions */
function drawMarkers(plot, decisions) {
  for (const marker of plot.over.querySelectorAll(".decision")) marker.remove();
  for (const [time, message] of decisions) {
    const marker = plot.over.appendChild(document.createElement("div"));
    Object.assign(marker, { className: "decision", title: `Autoscaler: ${message}` });
    marker.style.left = `${plot.valToPos(time, "x")}px`;
  }
}

/** @param {Props} props */
function Plot({ title, history, lines, formatValue }) {
  const container = useRef(/** @type {HTMLDivElement | null} */ (null));
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const decisions = useRef(/** @type {[number, string][]} */ ([]));
  useEffect(() => {
    const element = /** @type {HTMLElement} */ (container.current);
    /** @type {uPlot.Series[]} */
    const series = lines.map(({ name }, index) => ({
      label: name,
      stroke: COLOURS[index % COLOURS.length],
      fill: lines.length === 1 ? `${COLOURS[0]}1f` : undefined,
      width: 2,
      points: { show: false },
      // Without a cursor, the legend shows the latest value.
      value: (instance, value, line, cursorIndex) => {
        const legendValue = cursorIndex === null ? instance.data[line].at(-1) : value;
        return legendValue == null ? "–" : formatValue(legendValue);
      },
    }));
    const formatTime = (/** @type {number} */ time) => new Date(time * 1000).toLocaleTimeString("en-GB");
    const instance = new uPlot(
      {
        width: element.clientWidth,
        height: HEIGHT,
        series: [{ class: "hidden" }, ...series],
        scales: { y: { range: (_, __, max) => [0, 1.15 * max || 1] } },
        hooks: { draw: [(instance) => drawMarkers(instance, decisions.current)] },
        cursor: { drag: { x: false }, y: false },
        axes: [
          { ...AXIS, space: 90, size: 26, values: (_, times) => times.map(formatTime) },
          { ...AXIS, size: 56, values: (_, values) => values.map(formatValue) },
        ],
      },
      undefined,
      element,
    );
    const observer = new ResizeObserver(() =>
      instance.setSize({ width: element.clientWidth, height: HEIGHT }),
    );
    observer.observe(element);
    plot.current = instance;
    return () => {
      observer.disconnect();
      instance.destroy();
    };
  }, [lines.map(({ name }) => name).join()]);
  useEffect(() => {
    const samples = insertGaps(history);
    decisions.current = listDecisions(history);
    plot.current?.setData([
      samples.map(({ time }) => time),
      ...lines.map(({ getValue }) => samples.map(({ point }) => (point && getValue(point)) ?? null)),
    ]);
  });
  return html`<div class="chart" role="group" aria-label="${title} over time" ref=${container}></div>`;
}

/** @param {Props} props */
export function Chart(props) {
  const { title, history, lines, emptyText } = props;
  const hasData = lines.some(({ getValue }) => history.filter((point) => getValue(point) != null).length > 1);
  return html`<${Card} title=${title}>${hasData ? html`<${Plot} ...${props} />` : html`<${EmptyState}>${emptyText}<//>`}<//>`;
}
