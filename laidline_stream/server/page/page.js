// Shows the view that the address names, and keeps it up to date.
//
// A view has a `title`, `load(route)` and `draw(data, route, stale)`. It may have `enter(route)`,
// `titleOf(data)`, `summary(data)` for screen readers, and `isFinal(data)` to stop loading.

import { Failure } from "./api.js";
import { watchServer } from "./connection.js";
import { $, draw, h } from "./dom.js";
import { announce, notify } from "./notices.js";
import { askForToken, onToken } from "./sign-in.js";
import { call } from "./view-call.js";
import { calls } from "./view-calls.js";
import { check } from "./view-check.js";
import { verdicts } from "./view-verdicts.js";
import { webhooks } from "./view-webhooks.js";

const REFRESH_MS = 1000;
const REFUSED_MS = 10_000; // asking again soon would only fill the server's count of refusals
const FRESH_MS = 4000; // nothing older is shown as live
const VIEWS = new Map(Object.entries({ calls, check, webhooks, verdicts }));

let route, view, data, failure, summary;
let [stale, serverUp, turn] = [false, true, 0];
let nextLoad, staleTimer;

function redraw() {
  const title = (data && view.titleOf?.(data)) || view.title;
  draw($("#heading"), h("bdi", title));
  document.title = `${title} · laidline-stream`;
  const told = failure && (serverUp || !data); // or else the notice at the top says it
  draw($("#view"),
    told && h("p.card.problem", { role: "alert" }, failure.message),
    data ? view.draw(data, route, stale || !serverUp) : !failure && h("p.soft", "Loading…"));
}

function goStale() {
  stale = true;
  redraw();
}

async function load() {
  clearTimeout(nextLoad);
  const mine = ++turn;
  const [loaded, error] = await view.load(route).then((value) => [value, null], (reason) => [null, reason]);
  if (mine !== turn) return;
  if (error && !(error instanceof Failure)) reportError(error);
  const refused = error?.status >= 400 && error.status < 500;
  [data, failure, stale] = [loaded ?? (refused ? null : data), error, Boolean(error)];
  if (loaded || refused) askForToken(error?.status === 401 ? error : null);
  clearTimeout(staleTimer);
  redraw();
  if (loaded) {
    const now = view.summary?.(loaded);
    if (now && now !== summary && (!summary || view !== calls)) announce(now); // a busy list would never stop
    summary = now;
    if (view.isFinal?.(loaded)) return;
    staleTimer = setTimeout(goStale, FRESH_MS);
  }
  nextLoad = setTimeout(() => document.hidden || load(), refused ? REFUSED_MS : REFRESH_MS);
}

function navigate(event) {
  const [, asked, key, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)/);
  const name = VIEWS.has(asked) ? asked : "calls";
  route = { key, query: Object.fromEntries(new URLSearchParams(query)) };
  view = name === "calls" && key ? call : VIEWS.get(name);
  data = failure = summary = null;
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = VIEWS.get(part.dataset.view) !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  view.enter?.(route);
  notify("action", null);
  redraw();
  if (event && !document.activeElement.closest("form:not([hidden])")) $("#heading").focus();
  load();
}

addEventListener("hashchange", navigate);
addEventListener("redraw", redraw);
document.addEventListener("visibilitychange", () => document.hidden || load());
onToken(load);
navigate();
watchServer((up) => {
  serverUp = up;
  goStale();
  if (up) load();
});
