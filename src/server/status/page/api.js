// Calls to the server, which is wherever this page came from.

const BASE_URL = location.origin + location.pathname.replace(/\/*$/, "/");
const KEY_ITEM = `key of ${BASE_URL}`;

let apiKey = "";
try {
  apiKey = sessionStorage.getItem(KEY_ITEM) ?? "";
} catch {
  // A browser may forbid storage. The key then lasts until the page is reloaded.
}

function setKey(key) {
  apiKey = key;
  try {
    if (key) sessionStorage.setItem(KEY_ITEM, key);
    else sessionStorage.removeItem(KEY_ITEM);
  } catch {
    // As above.
  }
}

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// GET, or POST when there is a body. Throws a Refusal with the server's own words.
async function call(path, signal, body) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  // A header holds bytes, and the server compares those of UTF-8.
  if (apiKey) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(apiKey))}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(BASE_URL + path, { method, headers, signal, body: JSON.stringify(body) });
  if (response.ok) return response;
  const error = (await response.json().catch(() => null))?.error;
  throw new Refusal(response.status, error?.message ?? error ?? `status ${response.status}`);
}

// The JSON of each server-sent event. Throws if the stream carries an error, or is cut short.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      const data = line.slice("data: ".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Refusal(event.error.code, event.error.message);
      yield event;
    }
  }
  throw new Error("the stream ended early");
}
