// The widgets that all pages share. Text is passed as children, so it is never parsed as markup.

import { html } from "../vendor/preact.js";
import { formatPercent, getLoadVariant } from "./format.js";

/** @type {Record<string, string>} */
const STATUS_VARIANTS = {
  Running: "good",
  KeepsUp: "good",
  Completed: "info",
  Rebalancing: "info",
  Pending: "info",
  CatchingUp: "warn",
  Recovering: "warn",
  Behind: "bad",
  Invalid: "bad",
};

/** @param {string} status a phase or a throughput status */
export const getStatusVariant = (status) => STATUS_VARIANTS[status] ?? "plain";

/** @param {{variant: string, children: Children}} props */
export const Badge = ({ variant, children }) => html`<span class="badge ${variant}">${children}</span>`;

/** @param {{title: string, headerExtra?: Children, children: Children}} props */
export const Card = ({ title, headerExtra, children }) => html`
  <section class="card" aria-label=${title}>
    <header><h2>${title}</h2><div class="header-extra">${headerExtra}</div></header>
    ${children}
  </section>`;

/** @param {{label: string, value: Children, children: Children}} props */
export const Stat = ({ label, value, children }) => html`
  <div class="stat"><dt>${label}</dt><dd>${value ?? "–"}</dd><dd class="note">${children}</dd></div>`;

/** @param {{ratio: number, variant?: string, label?: string}} props */
export const Meter = ({ ratio, variant, label }) => html`
  <span class="meter ${variant ?? getLoadVariant(ratio)}">
    <span class="track"><span style=${{ width: formatPercent(ratio) }}></span></span>
    <span>${label ?? formatPercent(ratio)}</span>
  </span>`;

/** @param {{children: Children}} props */
export const EmptyState = ({ children }) => html`<p class="empty">${children}</p>`;

/** @param {{children: Children}} props */
export const Alert = ({ children }) => html`<div class="alert" role="alert">${children}</div>`;

/**
 * Renders the latest response, below the error of a later request if there is one.
 * @template T
 * @param {Polled<T>} polled
 * @param {(data: T) => Children} renderData
 */
export function renderPolled({ data, error }, renderData) {
  if (data === undefined) {
    return error ? html`<${Alert}>${error}<//>` : html`<p class="empty loading" role="status">Loading…</p>`;
  }
  return html`
    ${error && html`<${Alert}>${error} The data below is stale.<//>`}
    <div class="stack ${error ? "stale" : ""}">${renderData(data)}</div>`;
}

/** @param {string} heading */
export const defineNumericColumn = (heading) => ({ heading, className: "number" });

/**
 * A column that is given as a string is a text column with that heading.
 * @param {{columns: (string | {heading: string, className: string})[], rows: Children[][]}} props
 */
export function Table({ columns, rows }) {
  const definitions = columns.map((column) =>
    typeof column === "string" ? { heading: column, className: "" } : column,
  );
  return html`
    <div class="scroll" tabindex="0"><table>
      <thead><tr>${definitions.map(({ heading, className }) => html`<th scope="col" class=${className}>${heading}</th>`)}</tr></thead>
      <tbody>${rows.map((row) => html`<tr>${row.map((cell, index) => html`<td class=${definitions[index].className}>${cell ?? "–"}</td>`)}</tr>`)}</tbody>
    </table></div>`;
}
