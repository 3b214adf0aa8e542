// Checking audio by hand. Files draw their own answers; this shows the microphone's call.

import { get } from "./api.js";
import { h } from "./dom.js";
import { microphoneCall } from "./microphone.js";
import { call, verdictCard } from "./view-call.js";
import "./uploads.js";

export const check = {
  title: "Check audio",

  async load() {
    const { calls } = await get("calls", { q: microphoneCall, limit: microphoneCall ? 1 : 0 });
    return { heard: calls[0] };
  },

  summary: ({ heard }) => heard && `Microphone: ${call.summary(heard)}`,

  draw: ({ heard }, route, stale) => heard && [
    h("div.toolbar", h("h2", "Microphone"), h("a", { href: `#/calls/${heard.key}` }, "Open its record")),
    verdictCard(heard, stale),
  ],
};
