// The buttons and dialogs that change or delete a topology.

import { html, useEffect, useRef, useState } from "../vendor/preact.js";
import { buildPath, callApi } from "./api.js";
import { getLoad } from "./format.js";
import { Alert, Badge, Meter } from "./widgets.js";

/** @param {TopologyId} id @param {string} action @param {object} body */
export const performAction = ({ namespace, name }, action, body = {}) =>
  callApi(buildPath(namespace, name, "do", action), body);

/**
 * A modal form. If `submit` fails, it stays open and shows the error.
 * @param {{title: string, submitLabel: string, variant?: string, submit: (form: FormData) => Promise<unknown>, close: () => void, children: Children}} props
 */
export function Dialog({ title, submitLabel, variant = "primary", submit, close, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const [{ isSubmitting, error }, setState] = useState({ isSubmitting: false, error: "" });
  useEffect(() => dialog.current?.showModal(), []);
  /** @param {SubmitEvent} event */
  const onSubmit = (event) => {
    event.preventDefault();
    setState({ isSubmitting: true, error: "" });
    submit(new FormData(/** @type {HTMLFormElement} */ (event.target))).then(
      () => dialog.current?.close(),
      ({ message }) => setState({ isSubmitting: false, error: message }),
    );
  };
  return html`
    <dialog ref=${dialog} onclose=${close} aria-label=${title}>
      <form class="stack" onSubmit=${onSubmit}>
        <h2>${title}</h2>
        ${children}
        ${error && html`<${Alert}>${error}<//>`}
        <footer>
          <button type="button" onClick=${() => dialog.current?.close()}>Cancel</button>
          <button type="submit" class=${variant} disabled=${isSubmitting}>${submitLabel}</button>
        </footer>
      </form>
    </dialog>`;
}

/** @param {{view: TopologyView, isLocal: boolean, close: () => void}} props */
function Rebalance({ view, isLocal, close }) {
  // Only changed values are sent, because the other components may use the default number of replicas.
  const [{ components, wantedWorkers: desiredWorkers, verdict: diagnosis }] = useState(view);
  /** @param {FormData} form */
  const submit = async (form) => {
    /** @param {string} field @param {number} initial */
    const readIfChanged = (field, initial) =>
      form.has(field) && Number(form.get(field)) !== initial ? Number(form.get(field)) : undefined;
    const executors = components
      .map(({ name, replicas }) => [name, readIfChanged(`of ${name}`, replicas)])
      .filter(([, replicas]) => replicas !== undefined);
    const workers = readIfChanged("workers", desiredWorkers);
    if (workers === undefined && !executors.length) throw new Error("Change a number first.");
    await performAction(view, "rebalance", { workers, executors: Object.fromEntries(executors) });
  };
  const bottleneckFirst = components.toSorted(
    (a, b) => Number(b.name === diagnosis.bottleneck) - Number(a.name === diagnosis.bottleneck),
  );
  return html`
    <${Dialog} title="Rebalance ${view.name}" submitLabel="Rebalance" submit=${submit} close=${close}>
      <p class="note">State moves with its keys at a checkpoint, so nothing is lost or repeated.</p>
      ${isLocal && html`<p class="note">This lasts until the run stops. To keep the numbers, set <code>replicas</code> in the manifest.</p>`}
      ${!isLocal && html`<label class="field"><b>Workers</b><input name="workers" type="number" min="0" max="1024" required defaultValue=${desiredWorkers} /></label>`}
      <fieldset><legend>Replicas</legend>
        ${bottleneckFirst.map((component) => {
          const { name, replicas, mostReplicas: maxReplicas } = component;
          const isBottleneck = name === diagnosis.bottleneck;
          return html`
            <label class="field">
              <span>${name} ${isBottleneck && html`<${Badge} variant="bad">bottleneck<//>`}</span>
              <${Meter} ratio=${getLoad(component)} />
              <input name="of ${name}" aria-label="Replicas of ${name}" type="number" min="1" max=${maxReplicas} required disabled=${maxReplicas === 1} autofocus=${isBottleneck} defaultValue=${replicas} />
            </label>`;
        })}
      </fieldset>
    <//>`;
}

/** @param {{view: TopologyView, isLocal: boolean, onKilled: () => void}} props */
export function Actions({ view, isLocal, onKilled }) {
  const [open, setOpen] = useState("");
  const close = () => setOpen("");
  const toggleAction = view.suspended ? "activate" : "deactivate";
  const toggleLabel = view.suspended ? "Activate" : "Deactivate";
  const killTopology = () => performAction(view, "kill").then(onKilled);
  /** @type {Record<string, () => Children>} */
  const dialogs = {
    Rebalance: () => html`<${Rebalance} view=${view} isLocal=${isLocal} close=${close} />`,
    [toggleLabel]: () => html`
      <${Dialog} title="${toggleLabel} ${view.name}?" submitLabel=${toggleLabel} submit=${() => performAction(view, toggleAction)} close=${close}>
        <p>${view.suspended ? "Its spouts resume from their current positions." : "Its spouts pause. Its workers and its state are kept."}</p>
      <//>`,
    Kill: () => html`
      <${Dialog} title="Kill ${view.name}?" submitLabel="Kill" variant="danger" submit=${killTopology} close=${close}>
        <p>${isLocal ? "The run takes a last checkpoint and stops, and so does this page." : "It publishes its output, and the Topology is deleted. Its state is kept, unless state.retention is Delete."}</p>
        <label class="field">Type its name to confirm<input class="wide" required autocomplete="off" pattern=${view.name} title=${view.name} /></label>
      <//>`,
  };
  const offered = view.phase === "Completed" ? ["Kill"] : Object.keys(dialogs);
  // Another window may have performed the action whose dialog is open.
  useEffect(() => {
    if (!offered.includes(open)) close();
  }, [offered.includes(open)]);
  return html`
    <div class="actions">
      ${offered.map((name) => html`<button type="button" class=${name === "Rebalance" ? "primary" : ""} disabled=${view.phase === "Deleting"} onClick=${() => setOpen(name)}>${name}</button>`)}
      ${dialogs[open]?.()}
    </div>`;
}
