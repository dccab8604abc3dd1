// The page layout and the router. A route is a prefix of #/NAMESPACE/TOPOLOGY/COMPONENT.

import { html, render, useEffect, useRef, useState } from "../vendor/preact.js";
import { buildPath, NO_RESPONSE, storeToken, usePoll } from "./api.js";
import { ClusterPage } from "./cluster.js";
import { startTrackingScroll, switchScrollPosition } from "./scroll.js";
import { TopologyPages } from "./topology.js";

function readRoute() {
  storeToken();
  return location.hash.split("/").slice(1).filter(Boolean);
}

function useTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const [selectedTheme, setSelectedTheme] = useState(localStorage.getItem("theme"));
  document.documentElement.style.colorScheme = selectedTheme ?? "";
  const alternative = (selectedTheme ?? systemTheme) === "dark" ? "light" : "dark";
  const toggle = () => {
    localStorage.setItem("theme", alternative);
    setSelectedTheme(alternative);
  };
  return { alternative, toggle };
}

/** The server of a local run exits with the run, so its silence confirms the kill. */
function KilledPage() {
  const { error } = usePoll("/cluster", 500);
  return html`
    <h1>${error === NO_RESPONSE ? "Stopped" : "Stopping…"}</h1>
    <p>The terminal shows the result of the last checkpoint. The same command resumes from it.</p>`;
}

function App() {
  const [[namespace, name, component], setRoute] = useState(readRoute);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const theme = useTheme();
  /** @type {Polled<Cluster>} */
  const cluster = usePoll("/cluster", name ? 60_000 : 3000);
  const [isKilled, setKilled] = useState(false);
  useEffect(() => {
    startTrackingScroll();
    addEventListener("hashchange", () => {
      setRoute(readRoute());
      // Keyboard navigation continues from the top of the new page.
      main.current?.focus({ preventScroll: true });
      switchScrollPosition();
    });
  }, []);
  document.title = [component, name, "Gale"].filter(Boolean).join(" · ");
  const isLocal = cluster.data?.context === null;
  const onKilled = () => (isLocal ? setKilled(true) : location.assign("#/"));
  const page = name
    ? html`<${TopologyPages} key=${buildPath(namespace, name)} id=${{ namespace, name }} component=${component} isLocal=${isLocal} onKilled=${onKilled} />`
    : html`<${ClusterPage} cluster=${cluster} />`;
  return html`
    <header class="top">
      <nav aria-label="Breadcrumb">
        <a class="brand" href="#/"><img src="icon.svg" alt="" />Gale</a>
        ${name && html`<span>${namespace}</span><a href="#${buildPath(namespace, name)}">${name}</a>`}
        ${component && html`<span aria-current="page">${component}</span>`}
      </nav>
      <span class="note">${isLocal ? "local run" : cluster.data?.context}</span>
      <button type="button" class="subtle" onClick=${theme.toggle}>Use ${theme.alternative} theme</button>
    </header>
    <main ref=${main} tabindex="-1" class="stack">
      ${isKilled ? html`<${KilledPage} />` : page}
    </main>`;
}

render(html`<${App} />`, document.body);
