// Call ids and file names come from strangers: they only ever go into textContent.

const POLL_MS = 250;
const SHOWN_CALLS = 50;
const WINDOW_SECONDS = 60; // of a live stream's evidence
const THRESHOLD_Y = 55;

const STATES = {
  listening: "Listening",
  present: "Mark present",
  verified: "Verified",
  lost: "Mark lost",
  unmarked: "No mark",
  insufficient: "Too little to say",
  undecodable: "Undecodable",
};

const $ = (selector, root = document) => root.querySelector(selector);
const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);
const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

function write(element, text) {
  if (element.textContent !== text) element.textContent = text; // keeps a selection alive
}

function complain(message) {
  write($("#problem"), message ?? "");
  $("#problem").hidden = !message;
}

async function api(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers });
  $("#sign-in").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

// Calls

const views = new WeakMap(); // element -> its children, by key
const traces = new WeakMap(); // stream element -> [t, score] as polled

function showList(parent, items, keyOf, template, show) {
  const old = views.get(parent) ?? new Map();
  const fresh = new Map(items.map((item) => [keyOf(item), old.get(keyOf(item)) ?? fromTemplate(template)]));
  for (const [key, element] of old) if (!fresh.has(key)) element.remove();
  let previous = $(":scope > h3", parent);
  for (const item of items) {
    const element = fresh.get(keyOf(item));
    const place = previous ? previous.nextElementSibling : parent.firstElementChild;
    if (place !== element) parent.insertBefore(element, place);
    show(element, item);
    previous = element;
  }
  views.set(parent, fresh);
}

function detail({ state, events, speech_seconds: speech }) {
  const last = (name) => events.findLast((event) => event.event === name);
  const summary = last("summary");
  const payload = summary?.id === undefined ? last("payload") : summary;
  if (state === "verified" && payload) return `Issuer ${payload.issuer}, id ${payload.id}`;
  if (state === "present" && last("foreign")) return `Claims issuer ${last("foreign").issuer}; no key held`;
  if (state === "present") return "No payload verified";
  if (state === "lost") return "Speech goes on without it";
  if (summary?.cause) return summary.cause[0].toUpperCase() + summary.cause.slice(1);
  const checked = summary ? `; checked for ${summary.carriers.join(", ")}` : " so far";
  return `${(speech ?? 0).toFixed(1)} s of speech${checked}`;
}

function markedSpans({ events, t }) {
  const spans = [];
  for (const event of events) {
    if (event.event === "presence" && spans.at(-1)?.[1] !== t) spans.push([event.start, t]);
    if (event.event === "lost" && spans.length) spans.at(-1)[1] = event.end;
  }
  return spans;
}

function drawEvidence(element, stream) {
  const trace = traces.get(element) ?? [];
  if (stream.score !== undefined && trace.at(-1)?.[0] !== stream.t) trace.push([stream.t, stream.score]);
  while (trace[0]?.[0] < stream.t - WINDOW_SECONDS) trace.shift();
  traces.set(element, trace);

  const from = stream.live ? Math.max(0, stream.t - WINDOW_SECONDS) : 0;
  const span = Math.max(stream.t - from, stream.live ? 10 : 0.1);
  const x = (t) => ((1000 * (t - from)) / span).toFixed(1);
  // A score of 1 is the threshold. Scores have no ceiling, so the scale flattens above it.
  const y = (score) => (score < 1 ? 98 - (98 - THRESHOLD_Y) * score : 4 + (THRESHOLD_Y - 4) / Math.sqrt(score));
  const curve = trace.map(([t, score], n) => `${n ? "L" : "M"}${x(t)} ${y(score).toFixed(1)}`).join("");
  const moments = stream.events.filter((event) => event.event !== "summary");
  const paths = {
    curve,
    area: curve && `${curve}V100H${x(trace[0][0])}Z`,
    threshold: curve && `M0 ${THRESHOLD_Y}H1000`,
    marked: markedSpans(stream).map(([start, end]) => `M${x(start)} 0H${x(end)}V100H${x(start)}Z`).join(""),
    moments: moments.map((event) => `M${x(event.t)} 0V100`).join(""),
  };
  for (const [name, path] of Object.entries(paths)) $(`.${name}`, element).setAttribute("d", path);
  write($(".events", element), moments.slice(-4).map((e) => `${e.event} at ${e.t.toFixed(1)} s`).join(" · "));
  write($(".length", element), `${stream.t.toFixed(1)} s`);
}

function showCall(element, { call_id: id, streams }) {
  const [first] = streams;
  write($(".route", element), first.route);
  write($(".name", element), id ?? first.stream);
  write($("time", element), new Date(1000 * first.started).toLocaleTimeString());
  showList(element, streams, (s) => s.stream + s.started, "#stream", (row, stream) => {
    row.dataset.state = stream.state;
    row.classList.toggle("live", stream.live);
    write($(".track", row), streams.length > 1 ? stream.stream.split("/").at(-1) : "");
    write($(".state", row), STATES[stream.state]);
    write($(".detail", row), detail(stream));
    drawEvidence(row, stream);
  });
}

async function poll() {
  let pause = POLL_MS;
  try {
    const { active, carriers, issuers, calls } = await (await api(`calls?limit=${SHOWN_CALLS}`)).json();
    const keys = issuers.length ? `keys for ${count(issuers.length, "issuer")}` : "no keys: presence only";
    write($("#server"), `${count(active, "live call")} · reading ${carriers.join(", ")} · ${keys}`);
    $("#server").className = "up";
    $("#empty").hidden = calls.length > 0;
    // An id may be used again, so a call is known by when it started too.
    const started = (call) => Math.min(...call.streams.map((stream) => stream.started));
    const key = (call) => `${call.call_id ?? call.streams[0].stream} ${started(call)}`;
    showList($("#calls"), calls.filter((call) => call.streams.length), key, "#call", showCall);
  } catch (error) {
    write($("#server"), `Not connected: ${error.message}`);
    $("#server").className = "";
    pause *= 4;
  }
  setTimeout(poll, pause);
}

// The microphone, over WHIP

let hangUp = null;

function showMicrophone() {
  $("#microphone").setAttribute("aria-pressed", Boolean(hangUp));
  write($("#microphone"), hangUp ? "Stop listening" : "Use my microphone");
}

async function publishMicrophone() {
  if (!navigator.mediaDevices) throw new Error("browsers allow it only on localhost or HTTPS");
  // These three are built to remove what a loudspeaker plays, and the mark with it.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const [track] = (await navigator.mediaDevices.getUserMedia({ audio })).getTracks();
  const peer = new RTCPeerConnection({ iceServers: [], bundlePolicy: "max-bundle" });
  let session = null;
  hangUp = () => {
    hangUp = null;
    track.stop();
    peer.close();
    if (session) api(`.${session}`, { method: "DELETE", keepalive: true }).catch(() => {});
    showMicrophone();
  };
  peer.addTransceiver(track, { direction: "sendonly" });
  const { transport } = await peer.setLocalDescription().then(() => peer.getSenders()[0]);
  peer.onconnectionstatechange = transport.onstatechange = () => {
    if (peer.connectionState === "failed") complain("Microphone: no UDP path to the server");
    if (peer.connectionState === "failed" || transport.state === "closed") hangUp?.();
  };
  const response = await api(`whip?call_id=microphone-${Math.random().toString(16).slice(2, 8)}`, {
    method: "POST",
    headers: { "Content-Type": "application/sdp" },
    body: peer.localDescription.sdp,
  });
  session = response.headers.get("Location");
  await peer.setRemoteDescription({ type: "answer", sdp: await response.text() });
}

$("#microphone").onclick = async ({ target: button }) => {
  complain(null);
  if (hangUp) return hangUp();
  button.disabled = true;
  try {
    await publishMicrophone();
  } catch (error) {
    hangUp?.();
    complain(`Microphone: ${error.message}`);
  }
  button.disabled = false;
  showMicrophone();
};
addEventListener("pagehide", () => hangUp?.());

// Files

async function upload(files) {
  const problems = [];
  complain(null);
  for (const file of files) {
    write($("#choose"), `Reading ${file.name}…`);
    try {
      const headers = { "Content-Type": "application/octet-stream" };
      await api(`detect?name=${encodeURIComponent(file.name)}`, { method: "POST", headers, body: file });
    } catch (error) {
      problems.push(error.message.startsWith(file.name) ? error.message : `${file.name}: ${error.message}`);
      complain(problems.join(" · "));
    }
  }
  write($("#choose"), "Choose files");
}

$("#files").onchange = ({ target: input }) => {
  upload([...input.files]);
  input.value = "";
};
// The whole page takes drops, or a near miss would make the browser leave to play the file.
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  $("#drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") upload([...event.dataTransfer.files]);
};

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  $("#token").value = "";
};

poll();
