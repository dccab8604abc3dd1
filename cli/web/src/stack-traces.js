// Shows an error as its first line, with its stack trace folded below.

import { html } from "../vendor/preact.js";

const PYTHON_TRACE_START = "Traceback (most recent call last):";

/** @param {string} line */
const isIndentedOrEmpty = (line) => /^(\s|$)/.test(line);

/**
 * Joins the lines of each stack trace to their error, since the status lists problems line by line.
 * @param {string[]} lines
 */
export function joinStackTraces(lines) {
  /** @type {string[][]} */
  const errors = [];
  for (const [index, line] of lines.entries()) {
    const error = errors.at(-1);
    // Python does not indent the exception after the frames, nor the sentence between chained exceptions.
    const isPythonLine =
      line === PYTHON_TRACE_START ||
      (error?.includes(PYTHON_TRACE_START) && isIndentedOrEmpty(lines[index - 1]));
    if (error && (isIndentedOrEmpty(line) || isPythonLine)) error.push(line);
    else errors.push([line]);
  }
  return errors.map((error) => error.join("\n"));
}

/** @param {{text: string, tabIndex?: number, renderSummary?: (summary: string) => Children}} props */
export function ErrorText({ text, tabIndex = 0, renderSummary = (summary) => summary }) {
  const [summary, ...trace] = text.split("\n");
  if (!trace.length) return renderSummary(summary);
  return html`<details><summary tabindex=${tabIndex}>${renderSummary(summary)}</summary><code class="trace">${trace.join("\n")}</code></details>`;
}
