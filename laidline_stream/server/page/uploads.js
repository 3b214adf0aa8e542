// Files that are chosen or dropped: one card for each, whatever its name and channels.

import { Failure, request, withQuery } from "./api.js";
import { $, draw, h } from "./dom.js";
import { announce } from "./notices.js";
import { badge, isNamed, PART_OF_FILE } from "./state.js";
import { streamInFull } from "./stream.js";
import { STATES } from "./words.js";

const uploads = []; // newest first
let queue = Promise.resolve(); // the server reads one at a time

/** In the form that a record has. A capture may use a name again after its summary. */
function streamsOf(events) {
  const [open, ended] = [new Map(), []];
  for (const event of events) {
    if (!open.has(event.stream)) open.set(event.stream, []);
    open.get(event.stream).push(event);
    if (event.event !== "summary") continue;
    ended.push({ ...event, events: open.get(event.stream) });
    open.delete(event.stream);
  }
  return ended;
}

function card({ key, file, progress, problem, streams, stop }) {
  const [first] = streams;
  const several = streams.length > 1;
  const q = first && (first.call_id ?? first.stream.replace(PART_OF_FILE, ""));
  return h("article.card.upload", { key },
    h("div.toolbar",
      h("h2", h("bdi.name", file.name), first && !several && badge(first.verdict)),
      progress && [h("span.soft", progress), h("button", { onclick: () => stop.abort() }, "Cancel")],
      q && h("a", { href: withQuery("#/calls", { q }) }, "Find its record")),
    problem && h("p.problem", problem),
    streams.map((stream) => streamInFull(stream, { named: isNamed(stream, streams) })));
}

function change(upload, fields) {
  Object.assign(upload, fields);
  draw($("#uploads"), uploads.map(card));
}

/** Or `fetch` would fail just as it does with no server. */
const checkReadable = (file) => file.slice(0, 1).arrayBuffer().catch(() => {
  throw new Failure("The browser cannot read this. It may be a folder, or may have moved.");
});

async function send(upload) {
  const { file, stop: { signal } } = upload;
  change(upload, { progress: "Reading…" });
  let answer, problem;
  try {
    await checkReadable(file);
    const options = { method: "POST", headers: { "Content-Type": "application/octet-stream" }, body: file, signal };
    answer = (await request(withQuery("detect", { name: file.name }), options)).body;
  } catch (error) {
    answer = error.answer; // a damaged file may still have a part that was read
    problem = signal.aborted ? "Cancelled." : error.answer?.error?.startsWith(file.name) ? error.answer.error : error.message;
  }
  change(upload, { progress: null, problem, streams: streamsOf(answer?.events ?? []) });
  announce(`${file.name}: ${problem ?? upload.streams.map(({ verdict }) => STATES[verdict].title).join(", ")}`);
}

function add(files) {
  const added = [...files].map((file, n) => ({ key: uploads.length + n, file, streams: [], stop: new AbortController() }));
  uploads.unshift(...added);
  for (const upload of added) {
    change(upload, { progress: "Waiting…" });
    queue = queue.then(() => send(upload));
  }
  location.hash = "/check";
}

$("#files").onchange = ({ target: input }) => {
  add(input.files);
  input.value = "";
};

// The whole page takes drops, or a near miss would make the browser leave to play the file.
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") add(event.dataTransfer.files);
};
