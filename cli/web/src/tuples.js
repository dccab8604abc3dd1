// Shows tuples as their exact JSON text, and keeps the latest ones of a stream on the screen.

import { html, useEffect, useMemo, useState } from "../vendor/preact.js";
import { buildPath, usePoll } from "./api.js";
import { Badge, Card, EmptyState, renderPolled } from "./widgets.js";

/** A longer string is folded. */
const MAX_STRING_LENGTH = 200;
const MAX_KEPT_TUPLES = 100;
/** Characters that are invisible, or that reorder the text around them. Emoji need U+200D. */
const INVISIBLE = /(?!\u200d)[\p{Cf}\p{Cc}\p{Zl}\p{Zp}]/gu;

/** Replaces invisible characters by JSON escapes, which denote the same text. @param {string} text */
const escapeInvisible = (text) =>
  text.replace(INVISIBLE, (match) =>
    match.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );

/** @param {{text: string, tabIndex: number}} props */
function FoldedString({ text, tabIndex }) {
  const [isUnfolded, setUnfolded] = useState(false);
  if (isUnfolded) return text;
  const characters = [...text];
  return html`${characters.slice(0, MAX_STRING_LENGTH).join("")}<button type="button" class="inline" tabindex=${tabIndex} onClick=${() => setUnfolded(true)}>… ${characters.length - MAX_STRING_LENGTH - 1} more</button>"`;
}

/**
 * The Tab key reaches its buttons only in a paused list. It could not pass a list that keeps growing.
 * @param {{json: string, binaryFields?: string[], isPaused: boolean}} props
 */
export function TupleText({ json, binaryFields = [], isPaused }) {
  const tabIndex = isPaused ? 0 : -1;
  const parts = escapeInvisible(json).split(/("(?:[^"\\]|\\.)*")/);
  const isLongString = (/** @type {string} */ part, /** @type {number} */ index) =>
    index % 2 && part.length > 2 * MAX_STRING_LENGTH + 2;
  return html`
    <div class="tuple">
      <code>${parts.map((part, index) => (isLongString(part, index) ? html`<${FoldedString} text=${part} tabIndex=${tabIndex} />` : part))}</code>
      ${binaryFields.map((field) => html`<${Badge} variant="plain">${field}: bytes as base64<//>`)}
      <button type="button" class="inline" tabindex=${tabIndex} onClick=${() => navigator.clipboard.writeText(json)}>Copy</button>
    </div>`;
}

/** @param {{path: string, isPaused: boolean}} props */
function Sample({ path, isPaused }) {
  const subscription = useMemo(() => crypto.randomUUID(), []);
  /** @type {Polled<SampledTuple[]>} */
  const sample = usePoll(isPaused ? null : path + buildPath(subscription), 1000);
  const [kept, setKept] = useState(/** @type {(SampledTuple & {id: string})[]} */ ([]));
  useEffect(() => {
    const newest = (sample.data ?? []).map((tuple) => ({ ...tuple, id: crypto.randomUUID() })).reverse();
    setKept((older) => [...newest, ...older].slice(0, MAX_KEPT_TUPLES));
  }, [sample.data]);
  return renderPolled(sample, () =>
    kept.length
      ? html`<ol class="tuples" tabindex="0">${kept.map(({ id, task, tuple, binaryFields }) => html`<li key=${id}><span class="note">task ${task}</span><${TupleText} json=${tuple} binaryFields=${binaryFields} isPaused=${isPaused} /></li>`)}</ol>`
      : html`<${EmptyState}>No tuple has passed since this page was opened.<//>`,
  );
}

/** @param {{view: TopologyView, component: ComponentView}} props */
export function LiveTuples({ view, component: { name, streams } }) {
  const options =
    streams.length > 1
      ? streams.map((stream) => [stream, stream])
      : [
          ["-", "input"],
          ["errors", "errors"],
        ];
  const [stream, setStream] = useState(options[0][0]);
  const [isPaused, setPaused] = useState(false);
  /** @param {Event} event */
  const selectStream = (event) => {
    setStream(/** @type {HTMLSelectElement} */ (event.target).value);
    setPaused(false);
  };
  const headerExtra = html`
    newest first
    <select aria-label="Stream" onChange=${selectStream}>${options.map(([value, label]) => html`<option value=${value}>${label}</option>`)}</select>
    <button type="button" onClick=${() => setPaused(!isPaused)}>${isPaused ? "Resume" : "Pause"}</button>`;
  return html`<${Card} title="Live tuples" headerExtra=${headerExtra}><${Sample} key=${stream} path=${buildPath(view.namespace, view.name, "tuples", name, stream)} isPaused=${isPaused} /><//>`;
}
