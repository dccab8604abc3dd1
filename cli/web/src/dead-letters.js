// The dead letters of one component, and their replay.

import { html, useState } from "../vendor/preact.js";
import { Dialog, performAction } from "./actions.js";
import { buildPath, usePoll } from "./api.js";
import { formatAge, formatQuantity } from "./format.js";
import { ErrorText } from "./stack-traces.js";
import { TupleText } from "./tuples.js";
import { Card, EmptyState, renderPolled } from "./widgets.js";

/** @typedef {NonNullable<Status["deadLetters"]>} Totals */

/**
 * The counts come from the checkpoint of the replay, since the totals in the status lag behind the store.
 * @param {{id: TopologyId, before: Totals, now: Totals}} props
 */
function ReplayProgress({ id, before, now }) {
  const isFinished = now.replayed !== before.replayed;
  /** @type {Polled<ReplayCounts>} */
  const { data: counts } = usePoll(isFinished ? buildPath(id.namespace, id.name, "replay") : null, 3000);
  const details =
    counts &&
    `${formatQuantity(counts.retried, "dead letter")} retried; ${counts.skipped} not replayable; ${Math.max(0, now.count - counts.skipped)} failed again or new.`;
  return html`
    <p class="note progress" role="status">
      ${isFinished ? `The replay has finished. ${details ?? ""}` : "Replaying the dead letters…"}
    </p>`;
}

/** @param {{view: TopologyView, component: ComponentView}} props */
export function DeadLetters({ view, component: { name } }) {
  const totals = view.status.deadLetters;
  const [page, setPage] = useState(0);
  const [isPaused, setPaused] = useState(false);
  const [isDialogOpen, setDialogOpen] = useState(false);
  const [totalsBeforeReplay, setTotalsBeforeReplay] = useState(/** @type {Totals | null} */ (null));
  const path = buildPath(view.namespace, view.name, "dead-letters", name, `${page}`);
  /** @type {Polled<DeadLetterPage>} */
  const polled = usePoll(totals?.count && !isPaused ? path : null, 3000);
  if (!totals) return html`<${Card} title="Dead letters"><${EmptyState}>Not known yet.<//><//>`;

  /** @param {number} index */
  const showPage = (index) => {
    setPage(index);
    setPaused(false);
  };
  /** @param {DeadLetterPage} data */
  const renderPage = ({ letters, count, pageSize }) =>
    letters.length || page
      ? html`
        <ol class="tuples" tabindex="0">${letters.map(({ time, reason, tuple }, index) => html`<li key="${time} ${index}"><span class="note">${formatAge(time)} ago</span><div><div class="reason"><${ErrorText} text=${reason} tabIndex=${isPaused ? 0 : -1} /></div><${TupleText} json=${tuple} isPaused=${isPaused} /></div></li>`)}</ol>
        <footer class="header-extra progress">
          <button type="button" disabled=${!page} onClick=${() => showPage(page - 1)}>Newer</button>
          <button type="button" disabled=${(page + 1) * pageSize >= (count ?? 0)} onClick=${() => showPage(page + 1)}>Older</button>
          ${letters.length > 0 && `${page * pageSize + 1} to ${page * pageSize + letters.length}${count === null ? "" : ` of ${count}`}`}
        </footer>`
      : html`<${EmptyState}>No dead letter is from ${name}.<//>`;
  const replay = () => performAction(view, "replay").then(() => setTotalsBeforeReplay(totals));
  const headerExtra = html`
    <button type="button" onClick=${() => setPaused(!isPaused)}>${isPaused ? "Resume" : "Pause"}</button>
    <button type="button" onClick=${() => setDialogOpen(true)}>Replay…</button>`;
  return html`
    <${Card} title="Dead letters" headerExtra=${totals.count > 0 && headerExtra}>
      ${totalsBeforeReplay && html`<${ReplayProgress} key=${totalsBeforeReplay.replayed} id=${view} before=${totalsBeforeReplay} now=${totals} />`}
      ${totals.count ? renderPolled(polled, renderPage) : html`<${EmptyState}>There are no dead letters.<//>`}
      ${
        isDialogOpen &&
        html`
        <${Dialog} title="Replay the dead letters of ${view.name}?" submitLabel="Replay" submit=${replay} close=${() => setDialogOpen(false)}>
          <p>The dead letters of all components are retried once. Those that fail again remain dead letters.</p>
        <//>`
      }
    <//>`;
}
