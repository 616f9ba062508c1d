// One code: its signature, its variants, and the chosen variant in depth.

import { here, panel, place } from "./data.js";
import { bytes, card, count, duration, facts, h, name, note, number, pager, plural, short, show, subview, table, td } from "./dom.js";
import { dependencies } from "./graph.js";

const signature = (params) =>
  params.length > 0 && params.map((p) => h("div.mono", {}, name(p.name), " ", h("span.muted", {}, name(p.type))));

function heading(code) {
  const title = code.names.join(", ") || code.label || short(code.code);
  document.title = `${title} · artifactd`;
  return h("div.heading", {},
    h("h1", {}, name(title), h("span.tag", {}, name(code.language)), code.strategy !== "default" && h("span.tag.warn", {}, code.strategy)),
    facts("dl", { Hash: h("span.mono.muted", {}, code.code), Inputs: signature(code.inputs), Outputs: signature(code.outputs) }));
}

// remedy says how a code without variants gets one again.
function remedy({ language, strategy }) {
  if (language === "bundle") return "A bundle is never compiled, so runs fail until it is loaded again, which after an invalidation takes --revive.";
  if (strategy === "run-only") return "Its strategy is run-only, so no run compiles one.";
  if (strategy === "skip") return "Its strategy is skip, so runs neither look for one nor compile one.";
  return language === "onnx" ? "The next run that may compile makes one." : "The next job that needs one compiles it.";
}

// gone stands in for a variant that the address names and the store no longer has.
const gone = (entry, others) => h("p.note.warn", { id: "gone", role: "alert" },
  "The variant ", h("span.mono", {}, short(entry)), " in this address is gone: it was invalidated, reset or evicted, or is not of this code. ",
  others && h("a", { href: here({ entry: "", shape: "", from: "" }) }, "Show the newest"));

function variants(code) {
  const { entry } = place(), missing = Boolean(entry) && !code.chosen && gone(entry, code.total > 0);
  if (code.total === 0) return [missing, note("No variant is valid now. ", remedy(code))];
  const elsewhere = code.chosen && !code.variants.some((v) => v.id === code.chosen.id);
  return [
    missing,
    table(["Variant", "Kind", "Target", ">Size", ">Compiled in", ">Revision"], code.variants.map((v) =>
      h("tr.choice", { id: `row-${v.id}`, "aria-current": v.id === code.chosen?.id && "true" },
        h("td.clip.wide", {}, h("a.row-link.mono", { id: `variant-${v.id}`, href: here({ entry: v.id, shape: "" }), title: v.label }, name(v.label || short(v.id)))),
        td(h(v.kind === "jit" ? "span.tag" : "span.tag.accent", {}, v.kind)),
        h("td.mono.muted.clip", { title: v.target }, v.target),
        number(bytes(v.bytes)), number(v.compile_seconds ? duration(v.compile_seconds) : "–"), number(count(v.published))))),
    pager(code, code.variants.length, (from) => here({ from, entry: "", shape: "" }), code.total),
    elsewhere && h("p.note", { id: "elsewhere" }, "Shown below is ", h("span.mono", {}, name(code.chosen.label || short(code.chosen.id))), ", which is on another page."),
  ];
}

const guards = (v) => [
  v.guards.length === 0 ? note("It takes any inputs.") : h("ul.guards", {}, v.guards.map((line) => h("li", {}, line))),
  facts("dl.foot", {
    Entry: h("span.mono", { title: v.id }, short(v.id)),
    Backend: Boolean(v.backend) && name(v.backend),
    Publisher: Boolean(v.publisher) && name(v.publisher),
    "Depends on": v.depends.length > 0 && name(v.depends.join(", ")),
  }),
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
  let chosen, loaded;
  const shape = h("input.mono", {
    id: "shape", placeholder: "Another shape, as in batch=8,seq=64", "aria-label": "Shape to draw the plan for", spellcheck: "false",
    onchange: () => location.replace(here({ entry: chosen.id, shape: shape.value.trim() })),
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
  return {
    element,
    async choose(variant) {
      chosen = variant;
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

// codeView takes a name, a hash or the start of one.
export function codeView(ref) {
  const path = `codes/${encodeURIComponent(ref)}`;
  const summary = h("div.stack", { id: "code" }), details = variantDetails(), graph = dependencies(path);
  const load = panel(summary, (code) => {
    details.choose(code.chosen);
    return [heading(code), card("Variants", h("span.muted", {}, code.total > 1 && `${count(code.total)}, newest first`), h("div", { id: "variants" }, variants(code)))];
  });
  return {
    element: subview(summary, details.element, graph.element),
    async refresh() {
      const drawn = await Promise.all([load(path, { from: place().from, entry: place().entry }), graph.refresh()]);
      const missing = !summary.querySelector("h1");
      graph.element.hidden = missing;
      if (missing) details.choose(undefined);
      return drawn.every(Boolean);
    },
  };
}
