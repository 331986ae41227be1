// What the API advises about reading a file, as buttons that follow the advice.

import { button, errorNote, h, note } from "../dom.js";

const READING = /`\?([^`]+)` \((.+?)\)(?=; or `|$)/g;
const SETTING = /`([a-z_]+)=([^`]+)`/g;
const PARTS = /set `(sheet|variable|member)` to one of (.+?)(?: and \d+ more)?$/;
const PART = /(.+?)( \([\d, ]*\))?(?:, |$)/g; // a name, and perhaps its array's shape

/** A button for each option that a message advises. `readWith` gets the `options` with that one added. */
export function remedies(message, options, readWith) {
  const offer = (title, name, text) =>
    button(title, () => {
      const amended = new URLSearchParams(options);
      amended.set(name, text);
      readWith(amended);
    });
  const [, option, parts = ""] = PARTS.exec(message) ?? [];
  const offers = [
    ...[...message.matchAll(SETTING)].map(([, name, text]) => offer(`Read with ${name}=${text}`, name, text)),
    ...[...parts.matchAll(PART)].map(([, name, shape = ""]) => offer(`Read ${name}${shape}`, option, name)),
  ];
  return offers.length > 0 && h("div.controls.remedies", offers);
}

/** A refusal may end with the likely readings, each as `?query` (what it gives). Null if it does not. */
export function likelyReadings({ message, status }, readWith) {
  const offers = [...message.matchAll(READING)].map(([, query, told]) =>
    button(`Read as: ${told}`, () => readWith(new URLSearchParams(query)), "offer"),
  );
  if (offers.length === 0) return null;
  const why = errorNote({ message: message.split(". Likely readings")[0], status });
  return [
    note("It is not clear what the columns are. Take a reading from here, or say above what each is."),
    h("div.offers", offers),
    h("details", h("summary", "Why"), why),
  ];
}
