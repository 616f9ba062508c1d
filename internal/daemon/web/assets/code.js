// One code: its signature, its variants, and the chosen variant in depth.

import { here, panel, place } from "./data.js";
import { bytes, card, count, duration, h, name, note, number, pager, plural, short, show, table, td } from "./dom.js";
import { dependencies } from "./graph.js";

const fact = (term, ...children) => [h("dt", {}, term), h("dd", {}, children)];

const signature = (term, params) =>
  params.length > 0 && fact(term, params.map((p) => h("div.mono", {}, name(p.name), " ", h("span.muted", {}, name(p.type)))));

function heading(code) {
  const title = code.names.join(", ") || code.label || short(code.code);
  document.title = `${title} · artifactd`;
  return h("div.heading", {},
    h("h1", {}, name(title), h("span.tag", {}, name(code.language)), code.strategy !== "default" && h("span.tag.warn", {}, code.strategy)),
    h("dl", {}, fact("Hash", h("span.mono.muted", {}, code.code)), signature("Inputs", code.inputs), signature("Outputs", code.outputs)));
}

function variants(code, chosen) {
  if (code.total === 0) return note("No variant is valid now. The next run compiles one.");
  const skip = Number(place().skip ?? 0), end = skip + code.variants.length, page = (skip) => here({ skip, entry: "", shape: "" });
  return [
    table(["Variant", "Kind", "Target", ">Size", ">Compiled in", ">Revision"], code.variants.map((v) =>
      h("tr.choice", { "aria-current": v === chosen && "true" },
        h("td.clip.wide", {}, h("a.row-link.mono", { id: `variant-${v.id}`, href: here({ entry: v.id, shape: "" }), title: v.label }, name(v.label || short(v.id)))),
        td(h(v.kind === "jit" ? "span.tag" : "span.tag.accent", {}, v.kind)),
        h("td.mono.muted.clip", { title: v.target }, v.target),
        number(bytes(v.bytes)), number(v.compile_seconds ? duration(v.compile_seconds) : "–"), number(count(v.published))))),
    pager(`${count(Math.min(skip + 1, end))} to ${count(end)} of ${count(code.total)}`,
      skip > 0 && page(Math.max(skip - code.page_size, 0)), end < code.total && page(end)),
  ];
}

const guards = (v) => [
  v.guards.length === 0 ? note("It takes any inputs.") : h("ul.guards", {}, v.guards.map((line) => h("li", {}, line))),
  h("dl.foot", {}, fact("Entry", h("span.mono", { title: v.id }, short(v.id))), Boolean(v.backend) && fact("Backend", name(v.backend)),
    Boolean(v.publisher) && fact("Publisher", name(v.publisher)), v.depends.length > 0 && fact("Depends on", name(v.depends.join(", ")))),
];

const kernels = (program) => (program.kernels.length === 0 ? note("This variant launches no kernel.")
  : h("div.tall", {}, table(["Computes", "Library", ">Launches"], program.kernels.map((k) =>
    h("tr", {}, h("td.mono.clip.widest", { title: k.tasks.join("\n") }, k.tasks[0] || k.symbol),
      h("td.mono.muted", { title: `${k.symbol} in ${k.library.digest}, ${bytes(k.library.size)}` }, k.library.digest.slice(0, 8)),
      number(count(k.tasks.length)))))));

const libraries = (program) => (program.kernels.length === 0 ? note("This variant has no library of its own.")
  : h("div.tall", {}, table(["Library", ">Size"], program.kernels.map(({ library }) =>
    h("tr", {}, h("td.mono", { title: library.digest }, short(library.digest)), number(bytes(library.size)))))));

function picture(program) {
  if (program.foreign) return note("This variant runs in its own compiler's runtime, which plans its memory.");
  if (!program.picture) return note(program.problem ? ["No plan for this shape: ", name(program.problem)] : "This variant needs no arena.");
  // The planner escapes all text, and the page's policy would stop a script.
  return h("div.picture", {}, new DOMParser().parseFromString(program.picture, "image/svg+xml").documentElement);
}

// variantDetails shows one variant. A program never changes, so it is read once.
function variantDetails() {
  const conditions = h("div", { id: "guards" }), kernelList = h("div", { id: "kernels" }), plan = h("div", { id: "plan" });
  const kernelCount = h("span.muted"), peak = h("span.muted");
  const shape = h("input.mono", {
    id: "shape", placeholder: "Another shape, as in batch=8,seq=64", "aria-label": "Shape to draw the plan for", spellcheck: "false",
    onchange: () => location.replace(here({ shape: shape.value.trim() })),
  });
  const load = panel(kernelList, (program) => {
    show(kernelCount, !program.foreign && `${plural(program.kernels.length, "kernel")}, ${plural(program.tasks, "task")}`);
    show(peak, program.peak > 0 && `${bytes(program.peak)} arena`);
    show(plan, picture(program));
    shape.hidden = program.foreign;
    return program.foreign ? libraries(program) : kernels(program);
  });
  const element = h("div.stack", { hidden: true },
    h("div.pair", {}, card("Guards", h("span.muted", {}, "what a call must meet"), conditions), card("Kernels", kernelCount, kernelList)),
    card("Memory plan", [peak, shape], plan));
  let loaded;
  return {
    element,
    async choose(variant) {
      element.hidden = !variant;
      if (!variant) return;
      show(conditions, guards(variant));
      const wanted = place().shape ?? "", key = `${variant.id} ${wanted}`;
      if (loaded === key) return;
      loaded = key;
      shape.value = wanted;
      plan.classList.add("loading");
      const drawn = await load(`entries/${variant.id}`, { shape: wanted });
      if (loaded !== key) return;
      plan.classList.remove("loading");
      if (drawn) return;
      for (const stale of [kernelCount, peak]) show(stale);
      show(plan, note("There is no plan to draw."));
      loaded = undefined;
    },
  };
}

export function codeView(hash) {
  const summary = h("div.stack", { id: "code" }), details = variantDetails(), graph = dependencies(hash);
  const load = panel(summary, (code) => {
    const chosen = code.variants.find((v) => v.id === place().entry) ?? code.variants[0];
    details.choose(chosen);
    return [heading(code), card("Variants", h("span.muted", {}, code.total > 1 && `${count(code.total)}, newest first`), h("div", { id: "variants" }, variants(code, chosen)))];
  });
  return {
    element: h("div.stack", {}, h("a.back", { href: "#/" }, "← All codes"), summary, details.element, graph.element),
    async refresh() {
      const drawn = await Promise.all([load(`codes/${hash}`, { skip: place().skip }), graph.refresh()]);
      const missing = !summary.querySelector("h1");
      graph.element.hidden = missing;
      if (missing) details.choose(undefined);
      return drawn.every(Boolean);
    },
  };
}
