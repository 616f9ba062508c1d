// What an invalidation would drop, and the view of a named dependency.

import { codeLink, command, panel } from "./data.js";
import { card, count, h, name, note, number, plural, subview, table, td } from "./dom.js";

function invalidation({ kind, to }, scopes) {
  const word = kind === "entry" ? `entry:${to}` : to;
  return command("--scope", scopes, "invalidate", ...(kind === "name" ? ["--as-name"] : []), ...(word.startsWith("-") ? ["--", word] : [word]));
}

export function drawPreview(root, label, { scopes, entries, codes, dropped }) {
  const [own, ...shared] = scopes.split(",");
  return h("div.preview", {},
    h("p", {}, "Invalidating ", h("b", {}, name(label)), " would drop ",
      entries === 0 ? "nothing" : [h("b", {}, plural(entries, "variant")), ` of ${plural(codes, "code")}`], ` in scope ${own}. This is only a preview; to do it, run`),
    h("pre", {}, invalidation(root, scopes)),
    h("p.muted", {}, `Dependents in the scopes that read through ${own} would go too.`,
      shared.length > 0 && ` Those in ${shared.join(", ")} would only be hidden from ${own}.`),
    entries > 0 && h("div.tall", {}, table(["Code", "Because", ">Variants"], dropped.map((d) =>
      h("tr.choice", { id: `dropped-${d.code}` }, h("td.clip", {}, h("a.row-link", { href: codeLink(d.code) }, name(d.label))),
        td(h("span.muted", {}, d.via ? ["it depends on ", name(d.via)] : "it is the one invalidated")), number(count(d.entries)))))),
    codes > dropped.length && note(`The nearest ${count(dropped.length)} are listed. Put --dry-run after “invalidate” for all.`));
}

export function dependencyView(to) {
  document.title = `${to} · artifactd`;
  const root = { kind: "name", to }, outcome = h("div", { id: "preview" });
  const load = panel(outcome, (preview) => drawPreview(root, to, preview));
  return {
    element: subview(h("h1", {}, name(to), h("span.tag", {}, "named dependency")), card("What depends on it", [], outcome)),
    refresh: () => load("preview", root),
  };
}
