// The savepoints that have been taken through this UI, and the dialog that takes one.

import { html, useState } from "../vendor/preact.js";
import { Dialog } from "./actions.js";
import { buildPath, callApi, usePoll } from "./api.js";
import { formatAge } from "./format.js";
import { Badge, Card, defineNumericColumn, EmptyState, renderPolled, Table } from "./widgets.js";

const PHASE_VARIANTS = { Copying: "info", Saved: "good", Failed: "bad" };
const COLUMNS = ["Status", "Destination", "Error", defineNumericColumn("Age")];

/** @param {Savepoint} savepoint */
const renderRow = ({ phase, destination, error, time }) => [
  html`<${Badge} variant=${PHASE_VARIANTS[phase]}>${phase}<//>`,
  html`<code class="wrap">${destination}</code>`,
  error && html`<span class="wrap">${error}</span>`,
  formatAge(time),
];

/** @param {{id: TopologyId}} props */
export function Savepoints({ id }) {
  const path = buildPath(id.namespace, id.name, "savepoints");
  /** @type {Polled<Savepoint[]>} */
  const savepoints = usePoll(path, 2000);
  const [isDialogOpen, setDialogOpen] = useState(false);
  /** @param {FormData} form */
  const submit = (form) => callApi(path, { destination: form.get("destination") });
  const headerExtra = html`<button type="button" onClick=${() => setDialogOpen(true)}>Take a savepoint…</button>`;
  return html`
    <${Card} title="Savepoints" headerExtra=${headerExtra}>
      ${renderPolled(savepoints, (items) => (items.length ? html`<${Table} columns=${COLUMNS} rows=${items.map(renderRow)} />` : html`<${EmptyState}>None has been taken here since the UI started.<//>`))}
      ${
        isDialogOpen &&
        html`
        <${Dialog} title="Take a savepoint of ${id.name}" submitLabel="Save" submit=${submit} close=${() => setDialogOpen(false)}>
          <p>It copies the newest checkpoint to an empty directory on this machine, or to a URL. The topology keeps running.</p>
          <label class="field">Destination<input class="wide" name="destination" required placeholder="s3://bucket/prefix" /></label>
        <//>`
      }
    <//>`;
}
