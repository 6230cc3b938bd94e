// Talks to the gateway. Paths are relative, so the console also works under a proxy's prefix.

const TOKEN = "runlane-token";
const RECONNECT_MS = 500;

class Refusal extends Error {}

/** Keeps the digits of a long integer, so that nobody approves a rounded account number. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  const isLong = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (isLong(value) ? JSON.rawJSON(source) : value));
}

let signingIn;

function signIn() {
  const dialog = document.getElementById("sign-in");
  const form = dialog.querySelector("form");
  if (sessionStorage.getItem(TOKEN)) document.getElementById("sign-in-hint").textContent = "That token was refused.";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = resolve;
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(TOKEN, form.token.value.trim());
      form.reset();
      dialog.close();
    };
  }).finally(() => (signingIn = null));
}

async function send(path, options) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    // A header holds bytes, and a token may hold any character.
    const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
    const headers = { ...options.headers, ...(token && { authorization: `Bearer ${bytes}` }) };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    if (response.status !== 401) {
      const problem = await response.json().catch(() => null); // a proxy's error page is not JSON
      const message = problem?.error?.message ?? `HTTP ${response.status}`;
      throw response.status < 500 ? new Refusal(message) : new Error(message);
    }
    if (token === sessionStorage.getItem(TOKEN)) await (signingIn ??= signIn());
  }
}

/** A string or a file is sent as it is, and anything else as JSON. */
export async function api(method, path, data) {
  const body = typeof data === "string" || data instanceof Blob ? data : JSON.stringify(data);
  const response = await send(path, { method, body });
  return response.status === 204 ? null : parseJson(await response.text());
}

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

/** Gives each event once and in order, across lost connections. EventSource could not send the token. */
export async function follow(runId, signal, onEvents) {
  let seq = 0;
  while (!signal.aborted) {
    try {
      const response = await send(`${runPath(runId)}/events`, { signal, headers: { "last-event-id": seq } });
      if (response.status === 204) return;
      for await (const events of eventsOf(response)) {
        seq = events.at(-1).seq;
        onEvents(events);
      }
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    const events = lines.filter((line) => line.startsWith("data: ")).map((line) => parseJson(line.slice(6)));
    if (events.length) yield events;
  }
}
