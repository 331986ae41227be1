// The public HTTP API, with the key that the user gave.

const KEY = "tuckerbox-key";
let askingForKey = null;

export const path = (...steps) => `v1/${steps.map(encodeURIComponent).join("/")}`;

/** `query` is a list of [name, value] pairs, and `body` a FormData or anything that JSON holds. */
async function send(address, { query = [], body, method = body ? "POST" : "GET", signal } = {}) {
  const search = String(new URLSearchParams(query));
  const isJson = body && !(body instanceof FormData);
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const headers = {
      ...(key && { authorization: `Bearer ${key}` }),
      ...(isJson && { "content-type": "application/json" }),
    };
    const request = { method, headers, signal, body: isJson ? JSON.stringify(body) : body };
    const response = await fetch(search ? `${address}?${search}` : address, request).catch((error) => {
      throw signal?.aborted ? error : new Error("The service does not answer. Is it running?");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await refusal(response);
    if (key === sessionStorage.getItem(KEY)) await (askingForKey ??= askForKey(key !== null));
  }
}

export async function json(address, options) {
  return parse(await (await send(address, options)).text());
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
  const key = sessionStorage.getItem(KEY) ? ['-H "Authorization: Bearer $TUCKERBOX_API_KEY"'] : [];
  const parts = [
    `curl ${quoted(new URL(address, location).href)}`,
    ...key,
    `-d ${quoted(JSON.stringify(body, null, 1).replace(/\n */g, " "))}`,
  ];
  return parts.join(" \\\n  ");
}

async function refusal(response) {
  const problem = await response.json().catch(() => ({}));
  return Object.assign(new Error(problem.detail ?? `HTTP ${response.status}`), { status: response.status });
}

function askForKey(refused) {
  const [dialog, input] = ["key-dialog", "key"].map((id) => document.getElementById(id));
  document.getElementById("key-refused").hidden = !refused;
  input.value = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (input.validity.valid) sessionStorage.setItem(KEY, input.value.trim());
      askingForKey = null;
      resolve();
    };
  });
}
