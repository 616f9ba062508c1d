// Chooses the view for the address, and keeps it up to date.

import { codeView } from "./code.js";
import { get, inScope, place } from "./data.js";
import { count, h, name, note, sentence, show, subview } from "./dom.js";
import { health } from "./health.js";
import { homeView } from "./home.js";
import { dependencyView } from "./preview.js";
import { spaceView } from "./space.js";
import { record } from "./totals.js";

// A view is made from the first group of its pattern, decoded. It has
//   element                  what it shows
//   refresh()                reads what the address asks for, and resolves to whether it could; it is
//                            called when the address or the store's revision changes
//   showOverview(overview)   optional; called at each poll
const views = [
  [/^$/, homeView],
  [/^code\/(.+)$/s, codeView],
  [/^dependency\/(.+)$/s, dependencyView],
  [/^space$/, spaceView],
  [/^(.*)$/s, unknownView],
];

const pollEvery = 1000;
const pollTimeout = 4000; // a node waits 1 s for the others

let view, viewPath, overview, answeredAt, shownRevision, refreshing;

function unknownView(path) {
  document.title = "artifactd";
  return {
    element: subview(note("This page has no view called “", name(path), "”.")),
    refresh: async () => true,
  };
}

// decoded leaves a stray percent sign, as in a name that was typed into the address.
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function route() {
  const { path } = place();
  if (path !== viewPath) {
    const [pattern, makeView] = views.find(([pattern]) => pattern.test(path));
    view = makeView(decoded(path.match(pattern)[1] ?? ""));
    viewPath = path;
    document.querySelector("main").replaceChildren(view.element);
    scrollTo(0, 0);
    if (overview) view.showOverview?.(overview);
  }
  if (overview) showScopes();
  view.refresh().then((drawn) => {
    if (!drawn) shownRevision = undefined; // the next poll tries again
  });
}

function setStatus([tone, text], ...notice) {
  const pill = document.getElementById("health"), banner = document.getElementById("notice");
  pill.className = `pill ${tone}`;
  show(pill, text);
  show(banner, notice);
  banner.hidden = !banner.hasChildNodes();
}

// showScopes says whose codes are shown, and leads to the same view in each scope that this one reads through.
function showScopes() {
  const strip = document.getElementById("reach"), [own, ...shared] = overview.scopes.split(",");
  strip.hidden = overview.scopes === "default" && !location.pathname.includes("/scopes/");
  show(strip, "Scope ", h("b", {}, own),
    shared.map((scope, i) => [i > 0 ? ", " : ", which also reads ", h("a", { href: inScope(scope, location.hash) }, scope)]));
}

function showAnswer(self) {
  document.body.classList.remove("stale");
  setStatus(health(overview), !self.has_leader && "This node hears from no leader, so its codes and figures may be out of date.");
  show(document.getElementById("whereabouts"), `${self.id} · revision ${count(self.revision)} · ${self.version}`);
  showScopes();
  view.showOverview?.(overview);
}

// showSilence marks all that is on screen as old, and offers a way on.
function showSilence(error) {
  document.body.classList.add("stale");
  const age = Boolean(answeredAt) && ` What is shown is from ${answeredAt.toLocaleString()}. `;
  const others = overview?.nodes.filter((node) => node.id !== overview.self && node.reachable) ?? [];
  const links = others.map((node, i) => [i > 0 ? ", " : "Try ", h("a", { href: `${location.protocol}//${node.address}${location.pathname}${location.hash}` }, name(node.id))]);
  if (error.status === 401) {
    setStatus(["bad", "Signed out"], `${sentence(error.message)}.`, age, h("button.button", { id: "sign-in", onclick: () => location.reload() }, "Sign in"));
  } else {
    setStatus(["bad", error.status ? "This node refuses" : "This node does not answer"], `${sentence(error.message)}.`, age, links);
  }
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// refreshView runs beside the polls, so that a slow view never delays news of the node.
async function refreshView(revision) {
  if (refreshing || revision === shownRevision) return;
  refreshing = true;
  const began = performance.now();
  shownRevision = (await view.refresh()) ? revision : undefined;
  // A costly view is refreshed less often, so that a page left open is a small load.
  await sleep(Math.min(4 * (performance.now() - began), 5 * pollEvery));
  refreshing = false;
}

// poll is used instead of a stream, since a browser allows a host only six connections over all its tabs.
async function poll() {
  try {
    overview = await get("overview", {}, AbortSignal.timeout(pollTimeout));
  } catch (error) {
    shownRevision = undefined;
    showSilence(error);
    return;
  }
  answeredAt = new Date();
  const self = overview.nodes.find((node) => node.id === overview.self);
  record(overview);
  showAnswer(self);
  refreshView(self.revision);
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
for (;;) {
  if (!document.hidden) await poll();
  await sleep(pollEvery);
}
