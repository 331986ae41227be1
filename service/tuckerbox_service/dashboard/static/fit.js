// The form that starts a fit.

import { json, path } from "./api.js";
import { field, fill, form, h, input, link, panel, select } from "./dom.js";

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
const TITLES = {
  alias: "Alias",
  kind: "Kind",
  rank: "Rank",
  likelihood: "Likelihood",
  time: "Time mode",
  more: "More of the spec",
  update: "Or add to the model",
};

/** `store()` uploads the file and gives the dataset. `offer(modes)` shows the form, and `offer(null)` hides it. */
export function fitCard(store, signal) {
  const controls = {
    alias: input({ placeholder: "optional" }),
    kind: select(KINDS),
    rank: input({ placeholder: "auto, 8, or 4,4,2" }),
    likelihood: select([]),
    time: select([]),
    more: input({ className: "wide", placeholder: 'such as {"time_limit": 60}' }),
    update: input({ placeholder: "an alias or an id" }),
  };
  const start = h("button.primary", "Start the fit");
  const outcome = panel(async () => {
    start.disabled = true;
    try {
      const order = jobOrder(controls);
      const job = await json(path("jobs"), { body: { dataset: (await store()).id, ...order } });
      if (!signal.aborted) location.hash = link("jobs", job.id);
    } finally {
      start.disabled = false;
    }
  });
  const fields = Object.entries(TITLES).map(([name, title]) => field(title, controls[name]));
  const card = h(
    "section.card",
    { hidden: true },
    h("h2", "How to fit it"),
    form(outcome.refresh, fields, start),
    outcome,
  );
  card.offer = async (modes) => {
    card.hidden = !modes;
    if (!modes) return;
    const { schemas } = (await json("openapi.json")).components;
    setChoices(controls.likelihood, [
      "auto",
      ...schemas.PerSlice.properties.families.additionalProperties.enum,
      ...modes.map(({ name }) => [`by:${name}`, `one for each ${name}`]),
    ]);
    setChoices(controls.time, [["", "none"], ...modes.map(({ name }) => name)]);
  };
  return card;
}

function setChoices(control, choices) {
  const chosen = control.value;
  fill(control, [...select(choices).options]).value = chosen;
  if (control.selectedIndex < 0) control.selectedIndex = 0;
}

function jobOrder(controls) {
  const { alias, kind, rank, likelihood, time, more, update } = Object.fromEntries(
    Object.entries(controls).map(([name, control]) => [name, control.value.trim()]),
  );
  const ranks = rank.split(",").map((each) => (/^\s*\d+\s*$/.test(each) ? Number(each) : each));
  const spec = {
    ...(kind !== "auto" && { kind }),
    ...(rank && { rank: ranks.length > 1 ? ranks : ranks[0] }),
    ...(likelihood !== "auto" && {
      likelihood: likelihood.startsWith("by:") ? { by: likelihood.slice(3) } : likelihood,
    }),
    ...(time && { time: { mode: time } }),
    ...specFields(more || "{}"),
  };
  return { alias: alias || null, update: update || null, spec: Object.keys(spec).length ? spec : null };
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
