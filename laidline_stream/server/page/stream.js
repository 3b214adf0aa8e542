// One stream in full: its timeline, its spans in words, and its events.

import { h } from "./dom.js";
import { count, duration, moment, offset, parts, sentence } from "./format.js";
import { badge, lastEvent, liveness, streamName, streamState } from "./state.js";
import { evidence, timeline } from "./timeline.js";
import { payload, STATES, tell, VERDICTS } from "./words.js";

const MOST_LINES = 300;
const NOTABLE_AGE_SECONDS = 60;

export function meaning(state) {
  const { proves, limit } = STATES[state];
  if (!limit) return h("p", proves);
  return h("dl.meaning",
    h("div", h("dt", "What it shows"), h("dd", proves)),
    h("div", h("dt", "What it does not prove"), h("dd", limit)));
}

const leftOut = (lines) => lines.length > MOST_LINES &&
  h("p.soft", `These are the last ${MOST_LINES} of ${lines.length}. The JSON export has them all.`);

function spanLine(span, heardFrom) {
  const age = heardFrom && heardFrom + span.start - Date.parse(span.spoken_at) / 1000;
  return h("li",
    h("span.when", `${offset(span.start)} – ${offset(span.end)}`),
    badge(span.verdict),
    h("div.what",
      VERDICTS[span.verdict].span,
      span.id != null && h("p.soft", payload(span), span.spoken_at && [" · spoken about ", moment(span.spoken_at)],
        age > NOTABLE_AGE_SECONDS && `, ${duration(age)} before it was heard`)));
}

function measures(stream) {
  const summary = lastEvent(stream, "summary");
  if (!summary) return stream.live && `${duration(stream.speech_seconds)} of speech so far. The latest words are still being judged.`;
  return parts(
    `${duration(summary.speech_seconds)} of speech`,
    summary.verified_seconds && `${duration(summary.verified_seconds)} verified`,
    summary.lost_seconds && `${duration(summary.lost_seconds)} lost in the network`,
    summary.dropped_seconds && `${duration(summary.dropped_seconds)} dropped unheard`,
    summary.speed && `played at ${summary.speed} times its speed`,
    summary.tempo && `played at ${summary.tempo} times its tempo`,
    summary.max_age ? `speech over ${duration(summary.max_age)} old counts as a replay` : "age not judged, so it may be an old recording",
    `checked for ${summary.carriers.join(", ")}`,
    summary.unchecked.length && `not checked for ${summary.unchecked.join(", ")}`,
  );
}

/** `explained` is the state whose meaning already stands above it. */
export function streamInFull(stream, { stale = false, explained, heardLive = false, named = true }) {
  const state = streamState(stream, stale);
  return h("section.stream",
    named && h("h3", h("bdi", { title: stream.stream }, streamName(stream)), badge(state), liveness(stream, stale)),
    state !== explained && meaning(state),
    stream.cause && state !== "listening" && h("p.cause", `Why: ${sentence(stream.cause)}`),
    timeline(stream),
    stream.live && !stale && evidence(stream),
    h("ol.spans", { "aria-label": "Spans of speech" },
      stream.spans.slice(-MOST_LINES).map((span) => spanLine(span, heardLive && stream.started))),
    leftOut(stream.spans),
    h("p.soft", measures(stream)),
    h("details", { open: state === "unfinished" ? "" : null },
      h("summary", count(stream.events.length, "event")),
      h("ol.events", stream.events.slice(-MOST_LINES).map((event) =>
        h("li", h("span.when", offset(event.t)), h("code", event.event), h("span.what", tell(event))))),
      leftOut(stream.events)));
}
