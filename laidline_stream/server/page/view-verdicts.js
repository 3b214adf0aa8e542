// What each verdict means.

import { h } from "./dom.js";
import { badge } from "./state.js";
import { meaning } from "./stream.js";
import { VERDICTS } from "./words.js";

export const verdicts = {
  title: "What each verdict proves",

  load: async () => VERDICTS,
  isFinal: () => true,

  draw: () => [
    h("p.soft",
      "An issuer is whoever runs a voice bot, and marks its speech with a key and an id for each call. ",
      "Only Verified shows that the bot spoke the words. A call with several streams gets the first verdict here that any of them has."),
    h("ol.card.list", Object.keys(VERDICTS).map((verdict) =>
      h("li.explained", h("div", h("h2", badge(verdict)), h("code", verdict)), meaning(verdict)))),
  ],
};
