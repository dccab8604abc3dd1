// Keeps the scroll position of each history entry. The browser cannot, since a page loads after its entry.

/** A page that has not reached its earlier height by then keeps the position that it has. */
const RESTORE_TIMEOUT_MS = 3000;

/** @type {Map<number, number>} */
const positions = new Map();

/** Returns the id of the current history entry, and assigns one to a new entry. */
function getEntryId() {
  if (!history.state) history.replaceState({ id: performance.timeOrigin + performance.now() }, "");
  return history.state.id;
}

let currentId = 0;

export function startTrackingScroll() {
  history.scrollRestoration = "manual";
  currentId = getEntryId();
}

/** Saves the position of the page that is left, and scrolls to that of the current history entry. */
export function switchScrollPosition() {
  positions.set(currentId, scrollY);
  const id = getEntryId();
  currentId = id;
  const target = positions.get(id) ?? 0;
  const deadline = performance.now() + RESTORE_TIMEOUT_MS;
  const scrollToTarget = () => {
    if (currentId !== id) return;
    scrollTo(0, target);
    if (Math.abs(scrollY - target) > 1 && performance.now() < deadline) requestAnimationFrame(scrollToTarget);
  };
  requestAnimationFrame(scrollToTarget);
}
