// Webhooks that were given up, and sending them again.

import { get, request, withQuery } from "./api.js";
import { h } from "./dom.js";
import { count, moment, sentence } from "./format.js";
import { notify } from "./notices.js";

async function resend(id) {
  const told = await request(withQuery("webhooks/resend", { id }), { method: "POST" }).then(
    ({ body }) => `${count(body.queued, "event")} will be sent again.`,
    (error) => `Nothing was sent again. ${error.message}`,
  );
  notify("action", told, { past: true });
}

const row = ({ id, host, queued, attempts, cause, key, event }) => h("li.toolbar", { key: id },
  h("div",
    h("p", h("code", event.event), " of ", h("a", { href: `#/calls/${key}` }, h("bdi", event.call_id ?? event.stream)), " to ", h("bdi", host)),
    h("p.soft", moment(queued), ` · ${count(attempts, "attempt")} · ${sentence(cause ?? "given up")}`)),
  h("button", { onclick: () => resend(id) }, "Send again"));

export const webhooks = {
  title: "Failed webhooks",

  load: ({ query }) => get("webhooks/failed", { cursor: query.cursor }),

  draw: ({ failed, next }, { query }) => [
    h("div.toolbar",
      h("p.soft", "Events that a receiver refused, or that could not be delivered for a day. Oldest first."),
      failed.length > 0 && h("button", { onclick: () => resend(null) }, "Send all again")),
    failed.length ? h("ol.card.list", failed.map(row)) : h("p.card.empty", "No webhook has been given up."),
    h("div.row",
      query.cursor && h("a.button", { href: "#/webhooks" }, "Oldest"),
      next && h("a.button", { href: withQuery("#/webhooks", { cursor: next }) }, "Later")),
  ],
};
