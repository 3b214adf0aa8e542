// Whether the server is there and well, and whether it is still the same process.

import { request } from "./api.js";
import { $, write } from "./dom.js";
import { moment } from "./format.js";
import { notify } from "./notices.js";

const BEAT_MS = 1000;
const PATIENCE_MS = 3000; // /health asks nothing of the database
const AILMENTS = {
  ledger: "The database is away or slow, so only live and recent calls can be found.",
  ids: "An issuer's ids are running low.",
  max_calls: "The server is full, and is refusing calls.",
  descriptors: "The server is short of file descriptors, and is refusing calls.",
  ports: "The server has no free RTP port, and is refusing calls.",
};

const runs = new Set();

function noteRun(run) {
  if (runs.size && !runs.has(run)) {
    const text = "the server has restarted, or another has taken its place. Calls that it cut off show as unfinished.";
    notify("restart", [moment(Date.now() / 1000), `: ${text}`], { past: true });
  }
  runs.add(run);
}

/** Gives what ails the server, if it answers at all. */
async function ailments() {
  try {
    const { response, body } = await request("health", { signal: AbortSignal.timeout(PATIENCE_MS) });
    noteRun(response.headers.get("Laidline-Run"));
    return (body.reasons ?? []).map((reason) => AILMENTS[reason] ?? `The server says: ${body.status}.`);
  } catch (error) {
    if (!error.answer?.status) throw error;
    return [`The server is taking no new calls: ${error.answer.status}.`];
  }
}

/** Calls `onChange` with whether the server answers, each time that changes. */
export async function watchServer(onChange, wasUp = true) {
  let [up, problem] = [true, ""];
  try {
    problem = (await ailments()).join(" ");
  } catch (error) {
    [up, problem] = [false, `${error.message} What you see may be out of date. This page keeps trying.`];
  }
  notify("server", problem);
  write($("#server"), up ? "Connected" : "Not connected");
  $("#server").className = !up ? "down" : problem ? "ailing" : "up";
  if (up !== wasUp) onChange(up);
  setTimeout(watchServer, BEAT_MS, onChange, up);
}
