// Reading from the node, and the page's address.

import { problem, show } from "./dom.js";

const requestTimeout = 20_000;

// Not location.href, which may hold a token: fetch refuses such a URL, and it must not be shown.
const base = location.origin + location.pathname.replace(/\/$/, "");
const server = base.replace(/\/scopes\/[^/]+$/, "");

export const inScope = (scope, fragment = "") => `${server}/scopes/${scope}/${fragment}`;

function queryOf(values) {
  const text = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return text && `?${text}`;
}

// A browser forgets its token at the first 401, so only that answer says what was wrong with it.
let signedOut;

export async function get(path, query = {}, signal = new AbortController().signal) {
  const response = await fetch(`${base}/ui/${path}${queryOf(query)}`, {
    cache: "no-store",
    headers: { "X-Requested-With": "artifactd" }, // or a token that has ended would bring up a prompt at each poll
    signal: AbortSignal.any([signal, AbortSignal.timeout(requestTimeout)]),
  }).catch((cause) => {
    throw new Error("this node does not answer", { cause });
  });
  if (response.ok) {
    signedOut = undefined;
    return response.json();
  }
  const body = response.json().catch(() => ({ message: `the server answered ${response.status}` }));
  const refusal = await (response.status === 401 ? (signedOut ??= body) : body);
  throw Object.assign(new Error(refusal.message), { status: response.status });
}

// panel returns a function that reads a view, draws it in element and says whether
// it could. A newer call cancels an older one, so a slow answer never overwrites a later one.
export function panel(element, draw) {
  let current;
  return async (path, query) => {
    current?.abort();
    const { signal } = (current = new AbortController());
    let answer;
    try {
      answer = await get(path, query, signal);
    } catch (error) {
      // The header reports a node that is out of reach, and what was last seen stays.
      if (!signal.aborted && (error.status || !element.hasChildNodes())) show(element, problem(error));
      return false;
    }
    show(element, draw(answer, query));
    return true;
  };
}

// All that the user has chosen is in the address, so it can be bookmarked and sent.
export function place() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { path, ...Object.fromEntries([...new URLSearchParams(query)].filter(([key]) => key !== "path")) };
}

export const link = ({ path = "", ...query }) => `#/${path}${queryOf(query)}`;
export const here = (changes) => link({ ...place(), ...changes });
export const codeLink = (code) => link({ path: `code/${code}` });
export const dependencyLink = (name) => link({ path: `dependency/${encodeURIComponent(name)}` });

const quoted = (word) => (/^[\w./:@+,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// command gives a line that acts on this node's cluster in any shell, whatever the words hold.
// One that acts in a scope must name it, even the default one, since the shell may have another token or ARTIFACT_SCOPE.
export const command = (...words) => ["artifactctl", "--server", server, ...words].map(quoted).join(" ");
