// Buttons that save an answer as a file. A plain link would leave the token in the browser's history.

import { request } from "./api.js";
import { h } from "./dom.js";
import { announce, notify } from "./notices.js";

const KEPT_MS = 60_000; // for the browser to save it

const running = new Map(); // path -> its AbortController

async function save(path, name, what) {
  if (running.has(path)) return running.get(path).abort();
  const { signal } = running.set(path, new AbortController()).get(path);
  notify("action", null);
  dispatchEvent(new Event("redraw"));
  try {
    const href = URL.createObjectURL((await request(path, { as: "blob", signal })).body);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(URL.revokeObjectURL, KEPT_MS, href);
    announce(`Saved ${name}`);
  } catch (error) {
    if (!signal.aborted) notify("action", `No ${what} was saved. ${error.message}`, { past: true });
  }
  running.delete(path);
  dispatchEvent(new Event("redraw"));
}

export const download = (label, path, name, what = "export") =>
  h("button", { key: label, onclick: () => save(path, name, what) }, running.has(path) ? `Cancel the ${what}` : label);
