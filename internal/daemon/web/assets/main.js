// Chooses the view for the address, and keeps it up to date.

import { codeView } from "./code.js";
import { get, place } from "./data.js";
import { count, show } from "./dom.js";
import { health, homeView, record } from "./home.js";

const pollEvery = 1000;

let view, viewPath, overview;

function route() {
  const { path } = place();
  if (path !== viewPath) {
    const code = path.match(/^code\/([0-9a-f]{64})$/)?.[1];
    view = code ? codeView(code) : homeView();
    viewPath = path;
    document.querySelector("main").replaceChildren(view.element);
    scrollTo(0, 0);
    if (overview) view.showOverview?.(overview);
  }
  view.refresh();
}

function setHealth([tone, text]) {
  const pill = document.getElementById("health");
  pill.className = `pill ${tone}`;
  show(pill, text);
}

// poll is used instead of a stream, since a browser allows a host only six
// connections over all its tabs. It returns the revision that the view shows.
async function poll(shown) {
  try {
    overview = await get("overview");
  } catch (error) {
    setHealth(["bad", error.status ? `Refused: ${error.message}` : "This node does not answer"]);
    return undefined;
  }
  const self = overview.nodes.find((node) => node.id === overview.self);
  record(overview);
  setHealth(health(overview));
  show(document.getElementById("whereabouts"), `${self.id} · revision ${count(self.revision)} · ${self.version}`);
  view.showOverview?.(overview);
  return self.revision === shown || (await view.refresh()) ? self.revision : undefined;
}

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && event.target.tagName !== "INPUT") {
    event.preventDefault();
    search.select();
  }
});

route();
for (let shown; ; ) {
  const began = performance.now();
  if (!document.hidden) shown = await poll(shown);
  // A costly view is refreshed less often, so that a page left open is a small load.
  const pause = Math.min(Math.max(pollEvery, 4 * (performance.now() - began)), 5 * pollEvery);
  await new Promise((resolve) => setTimeout(resolve, pause));
}
