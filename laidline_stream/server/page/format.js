// Times and numbers as people read them.

import { h } from "./dom.js";

const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, {
  year: "numeric", month: "short", day: "numeric",
  hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short",
});
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
export const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");
export const parts = (...texts) => texts.flat().filter(Boolean).join(" · ");

/** Takes Unix time or ISO 8601. */
export function moment(when) {
  const date = new Date(typeof when === "number" ? 1000 * when : when);
  return h("time", { datetime: date.toISOString(), title: date.toISOString() }, DATE_AND_TIME.format(date));
}

/** A place in the audio, as a player shows it. */
export function offset(seconds) {
  const tenths = Math.round(10 * seconds);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

export function duration(seconds) {
  const unit = UNITS.find(([, size]) => seconds >= 2 * size);
  return unit ? count(Math.round(seconds / unit[1]), unit[0]) : `${seconds.toFixed(1)} s`;
}
