// What is wrong, at the top of the page, and what a screen reader should hear.

import { $, draw, h, write } from "./dom.js";

const notices = new Map();

/** One for each topic. No text takes it away. One that tells of a past event can be dismissed. */
export function notify(topic, text, { past = false } = {}) {
  if (text) notices.set(topic, { text, past });
  else notices.delete(topic);
  draw($("#notices"), [...notices].map(([key, notice]) =>
    h("div.notice", { key },
      h("p", notice.text),
      notice.past && h("button.quiet", { onclick: () => dismiss(key) }, "Dismiss"))));
}

function dismiss(topic) {
  notify(topic, null);
  $("#heading").focus({ preventScroll: true });
}

export const announce = (text) => write($("#announcer"), text);
