// What an invalidation would drop, and the view of a named dependency.

import { codeLink, command, panel } from "./data.js";
import { card, count, h, name, note, number, plural, table, td } from "./dom.js";

function invalidation({ kind, to }) {
  const word = kind === "entry" ? `entry:${to}` : to;
  return word.startsWith("-") ? command("invalidate", "--", word) : command("invalidate", word);
}

export function drawPreview(root, label, { entries, codes, dropped }) {
  return h("div.preview", {},
    h("p", {}, "Invalidating ", h("b", {}, name(label)), " would drop ",
      entries === 0 ? "nothing" : [h("b", {}, plural(entries, "variant")), ` of ${plural(codes, "code")}`], ". This is only a preview; to do it, run"),
    h("pre", {}, invalidation(root)),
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
    element: h("div.stack", {}, h("a.back", { href: "#/" }, "← All codes"),
      h("h1", {}, name(to), h("span.tag", {}, "named dependency")), card("What depends on it", [], outcome)),
    refresh: () => load("preview", root),
  };
}
