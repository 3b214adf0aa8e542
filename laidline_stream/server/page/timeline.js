// A stream's spans as a bar, and a live stream's evidence as a curve.

import { h } from "./dom.js";
import { offset } from "./format.js";
import { VERDICTS } from "./words.js";

const LEAST_LIVE_SECONDS = 10;
const CURVE_SECONDS = 60;
const THRESHOLD_Y = 55;

const lengthOf = ({ t, live, spans }) => Math.max(t, spans.at(-1)?.end ?? 0, live ? LEAST_LIVE_SECONDS : 0.1);
const swatch = (state, text) => h("li", h("span.swatch", { "data-state": state }), text);

/** Hidden from screen readers, which get the same in words. */
export function bar(stream) {
  const share = (seconds) => `${((100 * seconds) / lengthOf(stream)).toFixed(2)}%`;
  return h("div.bar", { "aria-hidden": true }, stream.spans.map(({ start, end, verdict }) =>
    h("span.swatch", {
      "data-state": verdict,
      title: `${offset(start)} to ${offset(end)}: ${VERDICTS[verdict].title}`,
      style: `left: ${share(start)}; width: ${share(end - start)}`,
    })));
}

export const legend = (spans) => h("ul.legend", { "aria-hidden": true },
  [...new Set(spans.map((span) => span.verdict))].map((verdict) => swatch(verdict, VERDICTS[verdict].title)),
  swatch("silence", "No speech, or not judged"));

export const timeline = (stream) => h("div.timeline",
  bar(stream),
  h("p.axis", { "aria-hidden": true }, [0, 0.25, 0.5, 0.75, 1].map((part) => h("span", offset(part * lengthOf(stream))))),
  legend(stream.spans));

// The server keeps no scores, so these are the ones that this page has seen.
const traces = new Map();

export function evidence(stream) {
  const name = `${stream.stream} ${stream.started}`;
  const trace = (traces.get(name) ?? []).filter(([t]) => t >= stream.t - CURVE_SECONDS && t < stream.t);
  traces.set(name, trace);
  trace.push([stream.t, stream.score]);

  const from = trace[0][0];
  const x = (t) => (1000 * (t - from)) / Math.max(stream.t - from, LEAST_LIVE_SECONDS);
  // A score of 1 is the threshold. Scores have no ceiling, so the scale flattens above it.
  const y = (score) => (score < 1 ? 98 - (98 - THRESHOLD_Y) * score : 4 + (THRESHOLD_Y - 4) / Math.sqrt(score));
  const curve = trace.map(([t, score], n) => `${n ? "L" : "M"}${x(t).toFixed(1)} ${y(score).toFixed(1)}`).join("");
  return h("div.evidence",
    h("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": true },
      h("path.threshold", { d: `M0 ${THRESHOLD_Y}H1000` }), h("path.curve", { d: `${curve}h3` })),
    h("ul.legend", { "aria-hidden": true },
      swatch("curve", `Evidence of any mark, since ${offset(from)}`), swatch("threshold", "Enough to say that one is there")));
}
