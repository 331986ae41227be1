// The public HTTP API, with the key that the user gave.

import { currentKey, requireKey } from "./key.js";

export const path = (...steps) => `v1/${steps.map(encodeURIComponent).join("/")}`;

/** `query` is a list of [name, value] pairs, and `body` a FormData or anything that JSON holds. */
export async function send(
  address,
  { query = [], body, method = body ? "POST" : "GET", signal, ifMatch } = {},
) {
  const search = String(new URLSearchParams(query));
  const isJson = body && !(body instanceof FormData);
  for (;;) {
    const key = currentKey();
    const headers = {
      ...(key && { authorization: `Bearer ${key}` }),
      ...(isJson && { "content-type": "application/json" }),
      ...(ifMatch && { "if-match": `"${ifMatch}"` }),
    };
    const request = { method, headers, signal, body: isJson ? JSON.stringify(body) : body };
    const response = await fetch(search ? `${address}?${search}` : address, request).catch((error) => {
      throw signal?.aborted ? error : new Error("The service does not answer. Is it running?");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await refusal(response);
    if (key === currentKey()) await requireKey();
  }
}

export async function json(address, options) {
  return parse(await (await send(address, options)).text());
}

/** Null for what does not exist, or no longer does. */
export function ifThere(address, options) {
  return json(address, options).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
}

/** A page of datasets, jobs, models or aliases. */
export function list(kind, filters = {}) {
  return json(path(kind), { query: Object.entries(filters).filter(([, value]) => value != null) });
}

export const remove = (...steps) => send(path(...steps), { method: "DELETE" });

/** A plain link could not carry the key. */
export async function download(address, name, query) {
  const href = URL.createObjectURL(await (await send(address, { query })).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The lines of a streamed answer. Leaving the loop early closes the stream. */
export async function* lines(address, options) {
  const reader = (await send(address, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", piece; !(piece = await reader.read()).done;) {
      const whole = (rest + piece.value).split("\n");
      rest = whole.pop();
      yield* whole;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** JSON.parse would round a 64-bit id, so such a number becomes text, which finds the same label. */
export function parse(text) {
  const roundsOff = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  const tokens = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;
  return JSON.parse(text.replace(tokens, (token) => (roundsOff(token) ? `"${token}"` : token)));
}

/** The same POST for a shell. It names the key's variable and never holds the key. */
export function curl(address, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = currentKey() ? ['-H "Authorization: Bearer $TUCKERBOX_API_KEY"'] : [];
  const parts = [
    `curl ${quoted(new URL(address, location).href)}`,
    ...key,
    `-d ${quoted(JSON.stringify(body, null, 1).replace(/\n */g, " "))}`,
  ];
  return parts.join(" \\\n  ");
}

async function refusal(response) {
  const problem = await response.json().catch(() => ({}));
  const unexplained =
    response.status === 413
      ? "This is too large for a proxy in front of the service. Its limit on a request's size must be raised."
      : `The service, or a proxy before it, answered with HTTP ${response.status}.`;
  const detail = problem.detail ?? unexplained;
  const text = detail.replace("this request_id", `the request ${problem.request_id}`);
  return Object.assign(new Error(text), { status: response.status });
}
