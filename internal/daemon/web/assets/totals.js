// Sums over the nodes' counters. A node's counters start again when it does, and these go on.

const samplesKept = 60;
const lastSeen = new Map(); // node → a counter's key → its value

export const totals = {
  clients: new Map(), // kind of client → { hits, saved, causes }
  evictions: 0,
  uncounted: [], // the nodes whose counters are not known
  samples: Array.from({ length: samplesKept }, () => ({ hits: 0, misses: 0 })), // what each poll added
};

// add adds what is new in a node's counters to the totals, and to a sample.
function add(node, sample) {
  const seen = lastSeen.get(node.id) ?? new Map();
  lastSeen.set(node.id, seen);
  const increase = (key, now = 0) => {
    const before = seen.get(key) ?? 0;
    seen.set(key, now);
    return now < before ? now : now - before;
  };
  totals.evictions += increase("evictions", node.evictions);
  for (const { client, hits, seconds_saved: saved, misses } of node.lookups) {
    const total = totals.clients.get(client) ?? { hits: 0, saved: 0, causes: {} }, newHits = increase(`${client} hits`, hits);
    totals.clients.set(client, total);
    total.saved += increase(`${client} saved`, saved);
    total.hits += newHits;
    sample.hits += newHits;
    for (const [cause, n] of Object.entries(misses ?? {})) {
      const newMisses = increase(`${client} misses ${cause}`, n);
      total.causes[cause] = (total.causes[cause] ?? 0) + newMisses;
      sample.misses += newMisses;
    }
  }
}

export function record({ nodes }) {
  const sample = { hits: 0, misses: 0 };
  for (const node of nodes.filter((node) => node.lookups)) {
    if (!lastSeen.has(node.id)) add(node, { ...sample }); // its past is not recent activity
    else if (node.reachable) add(node, sample);
  }
  totals.uncounted = nodes.filter((node) => !lastSeen.has(node.id)).map((node) => node.id);
  totals.samples = [...totals.samples.slice(1), sample];
}
