// One call's record.

import { Failure, get, withQuery } from "./api.js";
import { h } from "./dom.js";
import { download } from "./download.js";
import { duration, moment, offset, parts, sentence } from "./format.js";
import { badge, callName, callState, deciding, isNamed, liveness, streamName } from "./state.js";
import { meaning, streamInFull } from "./stream.js";
import { KINDS, payload, ROLES, STATES } from "./words.js";

const fact = (name, value) => value && h("div", { key: name }, h("dt", name), h("dd", value));
const name = (text) => text && h("bdi.name", text);

export function verdictCard(call, stale) {
  const state = callState(call, stale);
  const whose = call.streams.length > 1 && call.verdict && streamName(deciding(call));
  return h("section.card.finding", { "data-state": state },
    h("h2", badge(state), whose && h("bdi", whose), liveness(call, stale)),
    meaning(state),
    whose && h("p.cause", `This is about one of ${call.streams.length} streams. Each has its own verdict, below.`),
    call.kind === "upload" && h("p.cause", "This is a file that someone uploaded. It does not show that any call took place."),
    call.incomplete && h("p.problem", "Part of this record was lost while the database was away."),
    call.failures.map(({ t, seconds, cause, ongoing }) =>
      h("p.problem", `From ${offset(t)}, ${ongoing ? "at least " : ""}${duration(seconds)} of our own speech went out unmarked. ${sentence(cause)}`)),
    call.streams.map((stream) => streamInFull(stream, { stale, explained: state, heardLive: call.kind !== "upload", named: isNamed(stream, call.streams) })));
}

const facts = (call) => h("section.card.facts",
  h("h2", "Record"),
  h("dl",
    fact("Source", call.kind === "upload" ? KINDS.upload : parts(KINDS[call.kind], call.route)),
    fact("Started", moment(call.started)),
    fact("Ended", call.ended && moment(call.ended)),
    fact("Call id", name(call.call_id)),
    fact("Reference", name(call.reference)),
    fact("Our speech, marked", call.marked_seconds != null && duration(call.marked_seconds)),
    fact("Ids", call.ids.length > 0 && call.ids.map((id) => h("p",
      h("a", { href: withQuery("#/calls", { q: `${id.issuer}:${id.id}` }), title: "Find every record with this id" }, payload(id)),
      h("span.soft", ` ${ROLES[id.role]}`)))),
    fact("Record key", name(call.key))),
  h("div.row",
    ["csv", "json"].map((format) =>
      download(`Export ${format.toUpperCase()}`, `records/${call.key}?format=${format}`, `call-${call.key}.${format}`)),
    call.kind === "call" && download("Signed report", `calls/${call.key}/report`, `call-${call.key}.jws`, "report")),
  call.kind === "call" && h("p.soft", "Anyone with this server's card can check the report, with ", h("code", "laidline-stream check"), "."));

export const call = {
  title: "Call",
  titleOf: callName,

  async load({ key }) {
    const missing = new Failure("There is no such record. It may have been deleted, or the link may be cut short.", 404);
    if (!/^[0-9a-f]+$/.test(key)) throw missing;
    return get(`records/${key}`).catch((error) => Promise.reject(error.status === 404 ? missing : error));
  },

  isFinal: (record) => Boolean(record.ended),
  summary: (record) => STATES[callState(record, false)].title,
  draw: (record, route, stale) => h("div.record", verdictCard(record, stale), facts(record)),
};
