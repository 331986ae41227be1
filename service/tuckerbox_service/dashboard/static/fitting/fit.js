// The form that starts a fit or an update. It says what will happen before it does.

import { link } from "../address.js";
import { ifThere, json, list, path } from "../api.js";
import { card, confirmed, field, fill, form, h, input, panel, suggestions } from "../dom.js";
import { counted, shape, when, whole } from "../words.js";
import { specBoxes } from "./spec.js";

const allAliases = async () => (await list("aliases", { limit: 1000 })).items;

/** `store()` gives the stored dataset. `offer(dataset)` shows the form for its summary, or without one hides it. */
export function fitCard(store, signal) {
  let [dataset, aliases] = [null, []];
  const alias = input({ placeholder: "a name; optional" });
  const update = input({ placeholder: "an alias or an id" });
  const spec = specBoxes();
  const [known, specFields, plan] = [
    h("div.group"),
    h("div.controls.row", spec.fields),
    h("p.plan", { role: "status" }),
  ];
  const start = h("button.primary");
  const isAlias = (name) => aliases.some((each) => each.name === name);

  /** Adding to an alias moves it, unless another is named. */
  function targets() {
    const parent = update.value.trim() || null;
    const name = alias.value.trim() || (isAlias(parent) ? parent : null);
    return { alias: name, update: parent, replaces: name !== parent && isAlias(name) };
  }

  function explain() {
    const now = targets();
    specFields.hidden = Boolean(now.update || dataset.features_of);
    fill(plan, planOf(now, dataset)).classList.toggle("note", now.replaces);
    fill(start, now.update || dataset.features_of ? "Add to the model" : "Start the fit");
  }

  async function submit() {
    aliases = await allAliases();
    explain();
    const { replaces, ...job } = targets();
    if (dataset.features_of && !job.update) throw new Error("Name the model that these attributes are for.");
    if (!job.update) job.spec = spec.spec();
    const { id } = await store();
    Object.assign(
      job,
      dataset.features_of ? { features: { [await modeOf(job.update, dataset)]: id } } : { dataset: id },
    );
    const { held } = await json(path("jobs"), { body: { ...job, validate_only: true } });
    const repeats = dataset.timestamp ? held >= dataset.observed : held > 0; // in a log, some always recur
    if (repeats && !(await confirmRepeats(job.update, held, dataset))) return;
    if (replaces && !(await confirmReplacing(job.alias))) return;
    const started = await json(path("jobs"), { body: job });
    if (!signal.aborted) location.hash = link("jobs", started.id);
  }

  const outcome = panel(submit);
  // One job at a time. A disabled button would see to that too, but lose the keyboard's focus.
  const submitOnce = () => outcome.ariaBusy || outcome.refresh();
  const names = [field("Alias", alias, "alias"), field("Or add to the model", update, "update"), known];
  const controls = form(submitOnce, names, specFields, h("div.controls.row", start, plan));
  controls.oninput = explain;
  const shown = Object.assign(card("What to do with it", controls, outcome), { hidden: true });
  shown.reset = () => {
    controls.reset();
    fill(outcome);
  };
  shown.offer = async (summary) => {
    shown.hidden = !summary;
    if (!summary) return;
    dataset = summary;
    [aliases] = await Promise.all([allAliases(), spec.offer(dataset.modes)]);
    fill(
      known,
      suggestions(
        update,
        aliases.map(({ name }) => name),
      ),
    );
    explain();
  };
  return shown;
}

function planOf({ alias, update, replaces }, { features_of }) {
  if (features_of && !update) return "Attributes are added to a model. Name it above.";
  const made = update ? `Makes a new model from ${update} and this file.` : "Makes a new model.";
  if (replaces) return `${made} It replaces the model that ${alias} serves now.`;
  if (!alias) return `${made} No alias moves.`;
  return `${made} ${alias === update ? `The alias ${alias} then moves to it.` : `The new alias ${alias} will name it.`}`;
}

/** The mode that attributes are about: the one that has their key's name. */
async function modeOf(name, { features_of: key }) {
  const names = (await json(path("models", name))).modes.map((mode) => mode.name);
  const mode = names.find((each) => each.toLowerCase() === key.toLowerCase());
  if (!mode)
    throw new Error(`The key column must be named like one of the model's modes: ${names.join(", ")}.`);
  return mode;
}

function confirmRepeats(name, held, { observed }) {
  const some =
    held >= observed
      ? "all of these cells. Has this file been added before?"
      : `${whole(held)} of these cells.`;
  return confirmed(
    "Add them again",
    `${name} already has a value for ${some}`,
    "They will count twice, unless the data were uploaded with duplicates=last.",
  );
}

async function confirmReplacing(alias) {
  const model = await ifThere(path("models", alias));
  return (
    !model ||
    confirmed(
      `Replace ${alias}`,
      `${alias} now serves a model of ${shape(model.modes)}, with ${counted(model.observed, "value")}, from ${when(model.created_at)}.`,
      "When the job succeeds, every caller gets the new model instead. The old one is kept, and Manage can roll back to it.",
    )
  );
}
