// The client for the server's API.

import { useEffect, useState } from "../vendor/preact.js";

export const NO_RESPONSE = "Gale does not respond. Is it still running?";
/** A response that takes this long makes the data on the page stale. */
const STALE_AFTER_MS = 4000;

/** Moves the token from the URL to local storage, so that it does not leak through a link or a screenshot. */
export function storeToken() {
  if (location.hash.startsWith("#token=")) {
    localStorage.setItem("token", location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
}

/** @param {string[]} segments */
export const buildPath = (...segments) => `/${segments.map(encodeURIComponent).join("/")}`;

/**
 * Sends a GET request, or a POST request if there is a `body`.
 * @param {string} path
 * @param {object} [body]
 */
export async function callApi(path, body) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`/api${path}`, {
    headers,
    signal: AbortSignal.timeout(30_000),
    ...options,
  }).catch(() => {
    throw new Error(NO_RESPONSE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Polls `path` while the tab is visible. If `path` is null, it keeps the latest response.
 * @template T
 * @param {string | null} path
 * @param {number} intervalMs
 * @returns {Polled<T>}
 */
export function usePoll(path, intervalMs) {
  const [polled, setPolled] = useState(/** @type {Polled<T>} */ ({}));
  useEffect(() => {
    let isActive = true;
    (async () => {
      while (isActive && path) {
        const nextPoll = new Promise((resolve) => setTimeout(resolve, intervalMs));
        if (!document.hidden) {
          const setError = (/** @type {string} */ error) =>
            isActive && setPolled(({ data }) => ({ data, error }));
          const staleTimer = setTimeout(setError, STALE_AFTER_MS, "Gale is slow to respond.");
          await callApi(path).then(
            (data) => isActive && setPolled({ data }),
            (error) => setError(error.message),
          );
          clearTimeout(staleTimer);
        }
        await nextPoll;
      }
    })();
    return () => {
      isActive = false;
    };
  }, [path, intervalMs]);
  return polled;
}
