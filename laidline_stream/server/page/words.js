// The plain words for verdicts, states and events.

import { offset } from "./format.js";

// In order of precedence. `span` is what the verdict says of one stretch of speech.
export const VERDICTS = {
  copied: {
    title: "Copied mark",
    span: "The mark was made for other words",
    proves: "A genuine mark was put on speech that it was not made for. Do not trust this speech.",
    limit: "Who copied it. The id leads to the call that the mark was taken from.",
  },
  replayed: {
    title: "Replayed",
    span: "The bot's own words, from an earlier time",
    proves: "The bot's own words, but older than this server allows in a live call.",
    limit: "Who played them, or why. A stored prompt or a wrong clock looks the same.",
  },
  mixed: {
    title: "Mixed speech",
    span: "Too many changes to list",
    proves: "The issuer's mark is there, but over 3 s of the speech was unmarked or another issuer's.",
    limit: "Who else spoke. A takeover, a transfer and both sides on one channel look alike. Trust only verified spans.",
  },
  verified: {
    title: "Verified",
    span: "The issuer's bot spoke these words",
    proves: "This issuer's bot spoke these words: nine tenths of the speech or more, with no 3 s in a row left out.",
    limit: "That the words are true, or were meant for this listener: a bot can be relayed live, and a short edit can pass. Anyone with the issuer's key can mark speech.",
  },
  identified: {
    title: "Identified only",
    span: "A genuine id, but these words are not proven",
    proves: "The audio carries an id that a holder of the issuer's key once made.",
    limit: "That the bot spoke these words. The mark may have been copied from another call.",
  },
  present: {
    title: "Unchecked mark",
    span: "A mark that no key here confirmed",
    proves: "The audio carries a mark, which no key here confirmed.",
    limit: "Who put it there. Anyone can make such a mark, and name any issuer in it.",
  },
  unmarked: {
    title: "No mark",
    span: "Speech with no mark",
    proves: "There was enough speech to find a mark, and none was found.",
    limit: "That the speaker is human. Other bots have no mark, and a mark can be removed.",
  },
  undecodable: {
    title: "Unreadable",
    span: "The audio could not be read",
    proves: "The audio could not be read, so it was not judged.",
    limit: "That there was a mark, or that there was none.",
  },
  insufficient: {
    title: "Too little to say",
    span: "Too little speech to judge",
    proves: "There was too little usable speech to judge.",
    limit: "That there was a mark, or that there was none.",
  },
};

// What stands in a verdict's place.
export const STATES = {
  ...VERDICTS,
  waiting: { title: "Waiting for audio", proves: "The call is registered, and no audio has come yet." },
  listening: { title: "Listening", proves: "No mark has been found so far." },
  lost: { title: "Mark stopped", proves: "Speech goes on without the mark. Someone else may be speaking." },
  lapsed: { title: "No longer verified", proves: "Verified speech has stopped, and other sound goes on." },
  unfinished: { title: "Unfinished", proves: "There is no verdict: another process is still on this call, or was stopped during it." },
  sent: { title: "Sent by us", proves: "This records speech that we sent. Nothing was heard, so there is no verdict." },
  stale: { title: "Not known now", proves: "This call was live when the server last answered. It may have changed or ended since." },
};

export const KINDS = { call: "Call", upload: "Uploaded file", bot: "Our bot's call", marking: "Marking" };
export const ROLES = { issued: "issued for this call", given: "chosen for this call", heard: "heard in the audio" };

export const payload = ({ issuer, id, name }) => `Issuer ${issuer}${name ? ` (${name})` : ""}, id ${id}`;

const stretch = ({ start, end }) => `${offset(start)} to ${offset(end)}`;
const EVENTS = {
  presence: (e) => `A mark was found, from about ${offset(e.start)}. Anyone could have made it.`,
  payload: (e) => `${payload(e)}: the id is genuine. That alone proves no words.`,
  foreign: (e) => `The mark claims issuer ${e.issuer}. No key here can check that.`,
  verified: (e) => `The bot spoke the words from ${stretch(e)}.`,
  copied: (e) => `The mark from ${stretch(e)} was made for other words.`,
  replayed: (e) => `The words from ${stretch(e)} are a replay.`,
  lapsed: (e) => `Verified speech stopped at ${offset(e.end)}, and other sound went on.`,
  lost: (e) => `The mark stopped at about ${offset(e.end)}, and speech went on.`,
  plain_bits: (e) => `A plain AudioSeal mark reads ${e.bits}. Anyone can forge one.`,
  summary: (e) => `The audio ended. Verdict: ${STATES[e.verdict].title.toLowerCase()}.`,
};

export const tell = (event) => EVENTS[event.event]?.(event) ?? event.event;
