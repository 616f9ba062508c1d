// How the cluster is: one verdict for the header, and the cards of the nodes and the bucket.

import { bytes, count, duration, facts, h, name, number, plural, sentence, sum, table, td } from "./dom.js";

// Nodes answer a survey at slightly different moments, so a small lag is no fault.
const maxLag = 1000;

const lostBlobs = (nodes) => Math.max(...nodes.map((node) => node.lost));
const withBucket = (nodes) => nodes.filter((node) => node.bucket);

// bucketOf gives the leader's account of the bucket, if it answers: only that has the last save.
const bucketOf = (nodes) => (withBucket(nodes).find((node) => node.role === "leader") ?? withBucket(nodes)[0])?.bucket;

// remark says what is wrong with a node, if anything.
function remark(node) {
  const lacks = `it lacks ${plural(node.lacking, "blob")}, ` + (node.lost === 0 ? "which it is trying to fetch"
    : `and no node that answers has a good copy${node.lost < node.lacking ? ` of ${count(node.lost)} of them` : ""}`);
  return [node.problem, node.lacking > 0 && lacks, node.lag > maxLag && "it is far behind"].filter(Boolean).map(sentence).join(". ");
}

// health returns a tone and the gravest thing that is wrong.
export function health({ nodes, scoped }) {
  const unwell = nodes.filter(remark), lost = lostBlobs(nodes), unplaced = bucketOf(nodes)?.unplaced;
  if (!nodes.some((node) => node.role === "leader")) return ["bad", nodes.some((node) => node.has_leader) ? "Leader out of reach" : "No leader"];
  if (lost > 0) return ["bad", `No good copy of ${plural(lost, "blob")}`];
  if (withBucket(nodes).some((node) => !node.bucket.up)) return ["bad", "Bucket is down"];
  if (unwell.length > 0) return ["warn", `${unwell.length} of ${plural(nodes.length, "node")} unwell`];
  if (unplaced > 0) return ["warn", `Bucket lacks ${plural(unplaced, "blob")}`];
  return ["good", scoped ? "Nodes are up" : "Healthy"]; // a scoped token is not told of lost blobs
}

function nodeRow(node, scoped) {
  const wrong = remark(node), tone = !node.reachable || node.lost > 0 ? "bad" : wrong ? "warn" : "good";
  return [
    h("tr", { id: `node-${node.id}` },
      td(h(`span.dot.${tone}`, { role: "img", "aria-label": wrong ? "unwell" : "well" }), h("b", {}, name(node.id))),
      td(h(node.role === "leader" ? "span.tag.accent" : "span.tag", {}, node.reachable ? node.role : "unreachable")),
      h("td.mono.muted", {}, node.address),
      h("td.number.lag", {}, node.reachable ? count(node.lag) : "–"),
      !scoped && number(node.reachable ? bytes(node.disk_free) : "–")),
    Boolean(wrong) && h("tr", {}, h(`td.remark.${tone}`, { colspan: 5 }, wrong)),
  ];
}

export const nodeTable = ({ nodes, scoped }) =>
  table(["Node", "Role", "Address", ">Lag", ...(scoped ? [] : [">Disk free"])], nodes.map((node) => nodeRow(node, scoped)));

// bucketFacts returns false if no node has a bucket.
export function bucketFacts(nodes) {
  const users = withBucket(nodes), bucket = bucketOf(nodes);
  if (!bucket) return false;
  const down = users.filter((node) => !node.bucket.up).map((node) => node.id);
  const state = (tone, ...text) => [h(`span.dot.${tone}`), text];
  return facts("dl.foot", {
    URL: bucket.url ? h("span.mono", {}, name(bucket.url)) : "Not in use until every member answers with the same --s3",
    State: down.length === 0 ? state("good", "Up")
      : state("bad", "Down for ", name(down.join(", ")), ". Large writes are refused, and so are reads of large blobs that no node has cached."),
    Blobs: bucket.unplaced > 0 ? state("warn", `It lacks ${plural(bucket.unplaced, "large blob")}`) : Boolean(bucket.url) && state("good", "It has every large blob"),
    Index: Boolean(bucket.url) && users.some((node) => node.role === "leader") &&
      (bucket.unsaved_seconds >= 1 ? `Changes of the last ${duration(bucket.unsaved_seconds)} may not be saved there yet` : "Saved there"),
    Traffic: `${bytes(sum(users, (node) => node.bucket.uploaded))} up and ${bytes(sum(users, (node) => node.bucket.downloaded))} down, by the running nodes since their starts`,
  });
}
