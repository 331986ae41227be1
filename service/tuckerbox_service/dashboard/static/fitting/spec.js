// A spec, as boxes.

import { json } from "../api.js";
import { field, fill, input, select } from "../dom.js";

const KINDS = [
  "auto",
  "bayesian_cp",
  "bayesian_tucker",
  "cp",
  "tucker",
  "svd",
  "hosvd",
  "ptucker",
  "etf",
  "betf",
  "dynamic",
];

let families = null;

/** `offer(modes)` fills the menus, and `spec()` is null if all is left to the service. */
export function specBoxes() {
  const boxes = {
    time: select([]),
    time_limit: input({ type: "number", min: 0, step: "any", placeholder: "none" }),
    kind: select(KINDS),
    rank: input({ placeholder: "auto, 8, or 4,4,2" }),
    likelihood: select([]),
    spec: input({ className: "wide", placeholder: 'such as {"nonnegative": true}' }),
  };
  const titles = ["Time mode", "Seconds at most", "Kind", "Rank", "Likelihood", "More of the spec"];

  async function offer(modes) {
    families ??= (await json("openapi.json")).components.schemas.PerSlice.properties.families
      .additionalProperties.enum;
    const names = modes.map(({ name }) => name);
    setChoices(boxes.likelihood, [
      "auto",
      ...families,
      ...names.map((name) => [`by:${name}`, `one for each ${name}`]),
    ]);
    setChoices(boxes.time, [["", "auto"], ...names]);
  }

  const texts = () =>
    Object.fromEntries(Object.entries(boxes).map(([name, box]) => [name, box.value.trim()]));
  const fields = Object.entries(boxes).map(([name, box], n) => field(titles[n], box, name));
  return { fields, offer, spec: () => specOf(texts()) };
}

function setChoices(control, choices) {
  const chosen = control.value;
  fill(control, [...select(choices).options]).value = chosen;
  if (control.selectedIndex < 0) control.selectedIndex = 0;
}

function specOf({ kind, rank, likelihood, time, time_limit, spec: more }) {
  const ranks = rank.split(",").map((each) => (/^\s*\d+\s*$/.test(each) ? Number(each) : each));
  const spec = {
    ...(kind !== "auto" && { kind }),
    ...(rank && { rank: ranks.length > 1 ? ranks : ranks[0] }),
    ...(likelihood !== "auto" && {
      likelihood: likelihood.startsWith("by:") ? { by: likelihood.slice(3) } : likelihood,
    }),
    ...(time && { time: { mode: time } }),
    ...(time_limit && { time_limit: Number(time_limit) }),
    ...specFields(more || "{}"),
  };
  return Object.keys(spec).length ? spec : null;
}

function specFields(text) {
  try {
    const fields = JSON.parse(text);
    if (fields?.constructor === Object) return fields;
  } catch {
    // reported below
  }
  throw new Error('More of the spec: this must be a JSON object, such as {"seed": 1}');
}
