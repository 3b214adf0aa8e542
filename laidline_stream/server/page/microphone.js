// The microphone, sent over WHIP.

import { Failure, request } from "./api.js";
import { $, write } from "./dom.js";
import { notify } from "./notices.js";

// These three are built to remove what a loudspeaker plays, and the mark with it.
const RAW_AUDIO = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const CAUSES = {
  NotAllowedError: "The browser was not allowed to use it. Allow it in this site's settings.",
  NotFoundError: "This device has none.",
  NotReadableError: "Another program is using it.",
};

/** The id of its latest call. */
export let microphoneCall = null;

const button = $("#microphone");
let [hangUp, starting] = [null, false];

const complain = (cause) => notify("action", `The microphone is off. ${cause}`, { past: true });

function show() {
  button.ariaDisabled = starting; // `disabled` would take the keyboard's focus away
  write(button, hangUp ? "Stop listening" : "Use my microphone");
  $("#on-air").hidden = !hangUp;
}

function stopMicrophone() {
  hangUp?.();
}

async function publish() {
  if (!navigator.mediaDevices) throw new Failure("Browsers offer it only on localhost or HTTPS.");
  const [track] = (await navigator.mediaDevices.getUserMedia({ audio: RAW_AUDIO })).getTracks();
  const peer = new RTCPeerConnection({ iceServers: [], bundlePolicy: "max-bundle" });
  let session = null;
  hangUp = () => {
    hangUp = null;
    track.stop();
    peer.close();
    if (session) request(`.${session}`, { method: "DELETE", keepalive: true, as: "text" }).catch(() => {});
    show();
  };
  peer.addTransceiver(track, { direction: "sendonly" });
  await peer.setLocalDescription();
  const [{ transport }] = peer.getSenders();
  peer.onconnectionstatechange = transport.onstatechange = () => {
    if (peer.connectionState === "failed") complain("Its audio cannot reach the server by UDP.");
    if (peer.connectionState === "failed" || transport.state === "closed") stopMicrophone();
  };
  const id = `microphone-${Math.random().toString(16).slice(2, 10)}`;
  const offer = { method: "POST", headers: { "Content-Type": "application/sdp" }, body: peer.localDescription.sdp };
  const { response, body: sdp } = await request(`whip?call_id=${id}`, { ...offer, as: "text" });
  [session, microphoneCall] = [response.headers.get("Location"), id];
  await peer.setRemoteDescription({ type: "answer", sdp });
}

button.onclick = async () => {
  if (starting) return;
  notify("action", null);
  if (hangUp) return hangUp();
  starting = true;
  show();
  try {
    await publish();
  } catch (error) {
    stopMicrophone();
    complain(error instanceof Failure ? error.message : CAUSES[error.name] ?? "The browser could not start it.");
  }
  starting = false;
  show();
};
addEventListener("pagehide", stopMicrophone);
