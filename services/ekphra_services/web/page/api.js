// Calls the server. Every call ends: with its JSON, or with an `error` that a person can read.
import { find, notify } from "./dom.js";

const BUSY_SECONDS = 30;
const PROBE_SECONDS = 8; // an answer may take minutes, so a server counts as frozen only if its health check is silent
const LONGEST_SECONDS = 600;
const AWAY = { error: { code: "away", message: "The server isn't answering. Is it still running?" } };

const sleep = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));
let signingIn;

export async function call(path, options = {}) {
  const began = Date.now();
  for (;;) {
    const token = sessionStorage.getItem("token");
    const { status, reply } = await attempt(path, options, token);
    if (status === 401) {
      if (token === sessionStorage.getItem("token") && !(await (signingIn ??= signIn(token)))) {
        return { error: { code: "away", message: "This server needs its token." } };
      }
    } else if (status === 429 && Date.now() - began < 1000 * BUSY_SECONDS) {
      notify("The server is busy. Trying again…");
      await sleep(1);
    } else {
      return reply;
    }
  }
}

async function attempt(path, { json, ...options }, token) {
  const ending = new AbortController();
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...(json && { "content-type": "application/json" }) };
  const signal = AbortSignal.any([ending.signal, AbortSignal.timeout(1000 * LONGEST_SECONDS), options.signal ?? []].flat());
  watch(ending);
  try {
    const response = await fetch(path, { body: json && JSON.stringify(json), ...options, headers, signal });
    const strange = { error: { code: "unavailable", message: `The server answered with status ${response.status}.` } };
    return { status: response.status, reply: await response.json().catch(() => strange) };
  } catch {
    return { reply: AWAY };
  } finally {
    ending.abort();
  }
}

async function watch(ending) {
  for (await sleep(PROBE_SECONDS); !ending.signal.aborted; await sleep(PROBE_SECONDS)) {
    await fetch("healthz", { cache: "no-store", signal: AbortSignal.timeout(1000 * PROBE_SECONDS) }).catch(() => ending.abort());
  }
}

/** Whether a token was entered. A token is printable ASCII, so anything else came with the paste. */
async function signIn(refused) {
  const dialog = find("#sign-in");
  find(".problem", dialog).textContent = refused === null ? "" : "The server didn't accept that token.";
  dialog.returnValue = find("#token").value = "";
  dialog.showModal();
  await new Promise((resume) => dialog.addEventListener("close", resume, { once: true }));
  if (dialog.returnValue) sessionStorage.setItem("token", find("#token").value.replace(/[^ -~]/g, "").trim());
  signingIn = undefined;
  return Boolean(dialog.returnValue);
}

/** A `call` for a view where only the newest answer counts. One that was overtaken gives undefined. */
export function latestOnly() {
  let own;
  return async (path, options) => {
    own?.abort();
    const { signal } = (own = new AbortController());
    const reply = path && (await call(path, { ...options, signal }));
    return signal.aborted ? undefined : reply;
  };
}

/** A form's fields that aren't blank. */
export const filled = (form) => Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
export const withQuery = (path, fields) => `${path}?${new URLSearchParams(fields)}`;
