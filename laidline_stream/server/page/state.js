// Which state a stream or a call is shown in. `stale` means that the server has stopped answering.

import { h } from "./dom.js";
import { parts } from "./format.js";
import { STATES } from "./words.js";

const GRAVE = ["copied", "replayed", "mixed"]; // nothing later in a call takes these back

export const lastEvent = (stream, ...names) => stream.events.findLast(({ event }) => names.includes(event));

export function streamState(stream, stale) {
  if (!stream.live || GRAVE.includes(stream.verdict)) return stream.verdict ?? stream.state;
  if (stale) return "stale";
  const lapsed = lastEvent(stream, "verified", "lapsed")?.event === "lapsed";
  return stream.state === "verified" && lapsed ? "lapsed" : stream.state;
}

/** The stream that the call has its verdict from. */
export const deciding = (call) => call.streams.find(({ verdict }) => verdict === call.verdict) ?? call.streams[0];

export function callState(call, stale) {
  if (!call.live) return call.verdict ?? (call.ended && !call.streams.length ? "sent" : "unfinished");
  if (stale && !GRAVE.includes(call.verdict)) return "stale";
  return call.streams.length ? streamState(deciding(call), stale) : "waiting";
}

export const callName = (call) => (call.kind === "upload" && call.name) || call.call_id || call.name || call.reference || call.key;

/** What a stream's name adds to its file's. */
export const PART_OF_FILE = /(?:#track(\d+))?(?:#(\d+))?$/;

export function streamName({ party, stream }) {
  const [, track, channel] = stream.match(PART_OF_FILE);
  return party || parts(track && `track ${track}`, channel && `channel ${channel}`) || stream.split("/").at(-1) || stream;
}

/** A call's only stream needs no name, unless we know who spoke on it. */
export const isNamed = (stream, streams) => streams.length > 1 || Boolean(stream.party);

export const badge = (state) => h("span.badge", { "data-state": state }, STATES[state].title);

export const liveness = ({ live }, stale) => live && (stale ? h("span.was-live", "Was live") : h("span.live", "Live"));
