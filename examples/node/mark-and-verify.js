// Marks a bot's speech through /mark, then verifies it through /streams/pcm, as the far end would.
//
//   laidline-stream serve --mark-key bot.key
//   ffmpeg -i speech.wav -f s16le -ar 24000 -ac 1 speech.raw
//   node mark-and-verify.js ws://127.0.0.1:8080 speech.raw 24000
//
// If the server has tokens, set LAIDLINE_MARK_TOKEN and LAIDLINE_TOKEN. Exits 0 if verified.
import { on } from "node:events";
import { readFile } from "node:fs/promises";

const [server, path, rate] = process.argv.slice(2);
if (!rate) {
  console.error("usage: node mark-and-verify.js SERVER SPEECH.raw RATE");
  process.exit(2);
}

// `messages` gives audio as bytes and events as objects, and throws once the socket closes.
async function connect(route, query, token) {
  const url = new URL(`${route}?${new URLSearchParams(query)}`, server);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const socket = new WebSocket(url, { headers });
  socket.binaryType = "arraybuffer";
  const received = on(socket, "message", { close: ["close"] });
  await new Promise((resolve, reject) => {
    socket.onopen = resolve;
    socket.onerror = () => reject(new Error(`cannot open ${route}: check the URL and the token`));
  });
  async function* messages() {
    for await (const [{ data }] of received) {
      yield typeof data === "string" ? JSON.parse(data) : new Uint8Array(data);
    }
    throw new Error(`the server closed ${route} early`);
  }
  return { socket, messages: messages(), [Symbol.dispose]: () => socket.close() };
}

const { LAIDLINE_MARK_TOKEN, LAIDLINE_TOKEN } = process.env;
const speech = await readFile(path);
using marker = await connect("/mark", { rate, reference: "call-42" }, LAIDLINE_MARK_TOKEN);
using reader = await connect("/streams/pcm", { rate }, LAIDLINE_TOKEN);

// One turn. A bot sends each chunk as its speech service makes it; any size will do.
for (let at = 0; at < speech.length; at += 4800) {
  marker.socket.send(speech.subarray(at, at + 4800));
}
marker.socket.send(JSON.stringify({ event: "flush" })); // on barge-in, send "clear" instead

for await (const message of marker.messages) {
  if (message instanceof Uint8Array) reader.socket.send(message); // a bot plays this to the call
  else if (message.event === "flushed") break;
  else console.log(JSON.stringify(message)); // "start", with the id; perhaps "marking_failed"
}
reader.socket.send(JSON.stringify({ event: "stop" }));

for await (const event of reader.messages) {
  console.log(JSON.stringify(event));
  if (event.event === "summary") {
    process.exitCode = event.verdict === "verified" ? 0 : 1;
    break;
  }
}
