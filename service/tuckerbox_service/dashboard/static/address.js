// The page's address, `#models/demo/slice?rows=hour`, which holds every choice so that it can be shared.

import { field } from "./dom.js";

export const link = (...steps) => `#${steps.map(encodeURIComponent).join("/")}`;

function parts() {
  const [, steps, query] = /^#?([^?]*)\??(.*)$/.exec(location.hash);
  return [steps, new URLSearchParams(query)];
}

/** An address that was cut short may end within an escape. */
export const steps = () =>
  parts()[0]
    .split("/")
    .map((step) => new URLSearchParams(`step=${step}`).get("step"));
/** Has the page drawn again, after a change to what it shows. */
export const reload = () => dispatchEvent(new Event("outdated"));
export const isAt = (href) => `#${parts()[0]}/`.startsWith(`${href}/`);
export const recall = (name) => parts()[1].get(name);

/** Null forgets. The browser's history gets no entry, so Back leaves the view. */
export function remember(name, text) {
  const [steps, choices] = parts();
  if (text === null) choices.delete(name);
  else choices.set(name, text);
  history.replaceState(null, "", choices.size ? `#${steps}?${choices}` : `#${steps}`);
}

/** A field that starts from the address, and writes itself there. */
export function choice(title, control, name) {
  const [kept, isBox] = [recall(name), control.type === "checkbox"];
  const isOffered = !control.options || [...control.options].some(({ value }) => value === kept);
  if (kept !== null && isBox) control.checked = kept === "true";
  else if (kept !== null && isOffered) control.value = kept;
  control.addEventListener("change", () => remember(name, String(isBox ? control.checked : control.value)));
  return field(title, control, name);
}
