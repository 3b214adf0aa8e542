// The list of calls, and its search.

import { get, withQuery } from "./api.js";
import { $, draw, h } from "./dom.js";
import { download } from "./download.js";
import { count, duration, moment, parts } from "./format.js";
import { badge, callName, callState, isNamed, lastEvent, liveness, streamName, streamState } from "./state.js";
import { bar, legend } from "./timeline.js";
import { KINDS, payload, STATES, tell, VERDICTS } from "./words.js";

const PAGE = 50;
const MOST_STREAMS = 4; // in a row of the list, as with ids
const MOST_IDS = 4;
const FIELDS = ["q", "verdict", "from", "to"];

const form = $("#search");
draw(form.verdict,
  h("option", { value: "" }, "Any"),
  Object.entries(VERDICTS).map(([value, { title }]) => h("option", { value }, title)));
form.onsubmit = (event) => {
  event.preventDefault();
  location.hash = withQuery("/calls", Object.fromEntries(FIELDS.map((name) => [name, form[name].value.trim()])));
};

/** Days are the reader's own, like every time on the page. */
function midnight(day, daysLater) {
  const date = new Date(`${day}T00:00`);
  return day && date.setDate(date.getDate() + daysLater) / 1000;
}

const filters = ({ q, verdict, from, to }) => ({ q, verdict, since: midnight(from, 0), until: midnight(to, 1) });

const some = (items, most, show, noun) =>
  [items.slice(0, most).map(show), items.length > most && h("p.soft", `and ${count(items.length - most, `more ${noun}`)}`)];

function row(call, stale) {
  const ids = [...new Set(call.ids.map(payload))];
  const length = Math.max(0, ...call.streams.map((stream) => stream.t));
  const alarm = !call.verdict && call.streams.map((stream) => lastEvent(stream, "copied", "replayed")).find(Boolean);
  return h("li.call", { key: call.key },
    h("div.about",
      h("a", { href: `#/calls/${call.key}` }, h("bdi", callName(call))),
      h("p.soft", parts(KINDS[call.kind], call.route !== "upload" && call.route, length && duration(length)),
        call.reference && [" · reference ", h("bdi", call.reference)])),
    h("div.verdict", badge(callState(call, stale)), liveness(call, stale)),
    h("div.found",
      some(call.streams, MOST_STREAMS, (stream) => [
        isNamed(stream, call.streams) && h("p.soft", h("bdi", streamName(stream)), `: ${STATES[streamState(stream, stale)].title}`),
        bar(stream),
      ], "stream"),
      some(ids, MOST_IDS, (id) => h("p.soft", id), "id"),
      alarm && h("p.problem", tell(alarm)),
      call.failures.length > 0 && h("p.problem", "Some of our speech went out unmarked")),
    h("p.started", moment(call.started)));
}

function nothing(page, query, searching) {
  if (page.ledger_trouble) return "Nothing was found among live and recent calls. Older ones cannot be searched now.";
  if (query.from > query.to) return "The first date is after the last.";
  if (query.cursor) return "There are no older calls.";
  if (searching) return "No call matches. An id, reference or name must be given in full, with its capitals.";
  return ["No calls yet. Point a gateway at this server, or ", h("a", { href: "#/check" }, "check a file"), "."];
}

export const calls = {
  title: "Calls",

  enter({ query }) {
    for (const name of FIELDS) form[name].value = query[name] ?? "";
  },

  load: ({ query }) => get("calls", { ...filters(query), cursor: query.cursor, limit: PAGE }),

  summary: (page) => `${count(page.calls.length, "call")} shown${page.next ? ", and there are more" : ""}`,

  draw(page, { query }, stale) {
    const searching = FIELDS.some((name) => query[name]);
    const link = (text, cursor) => h("a.button", { key: text, href: withQuery("#/calls", { ...query, cursor }) }, text);
    const keys = page.issuers.length ? `keys for ${count(page.issuers.length, "issuer")}` : "no keys, so nothing can be verified";
    return [
      h("div.toolbar",
        h("p", calls.summary(page), searching && [" · ", h("a", { href: "#/calls" }, "Clear the search")]),
        page.calls.length > 0 && ["csv", "json"].map((format) =>
          download(`Export ${format.toUpperCase()}`, withQuery("records", { ...filters(query), format }), `calls.${format}`))),
      page.calls.length
        ? [page.ledger_trouble && h("p.problem", "The database did not answer, so older calls are missing here."),
          legend(page.calls.flatMap((call) => call.streams.flatMap((stream) => stream.spans))),
          h("ol.card.list", { "aria-label": "Calls, live ones first" }, page.calls.map((call) => row(call, stale)))]
        : h("p.card.empty", nothing(page, query, searching)),
      h("div.toolbar", { key: "pages" },
        h("p.soft", !stale && parts(count(page.active, "live call"), `reading ${page.carriers.join(", ")}`, keys)),
        query.cursor && link("Newest", null),
        page.next && link("Older", page.next)),
    ];
  },
};
