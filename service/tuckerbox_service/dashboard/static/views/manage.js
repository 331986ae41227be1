// A model's aliases, lineage and downloads, and refitting or deleting it.

import { link, reload } from "../address.js";
import { download, ifThere, json, path, remove } from "../api.js";
import { button, confirmed, field, form, h, input, panel } from "../dom.js";
import { table } from "../table.js";
import { counted, listed, when } from "../words.js";
import { lineage } from "./lineage.js";

export async function manageView(tensor) {
  const { model } = tensor;
  const [aliases, ancestors] = await Promise.all([
    Promise.all(model.aliases.map((name) => json(path("aliases", name)))),
    lineage(model),
  ]);
  return [
    section("Aliases", (act) => aliasControls(model, aliases, act)),
    section("Lineage", () => ancestors),
    section("Download", (act) => downloads(tensor, act)),
    section("Refit or delete", (act) =>
      h(
        "div.controls",
        button("Refit on all its data", () => act(() => refit(model))),
        button("Delete the model", () => act(() => erase(model)), "danger"),
      ),
    ),
  ];
}

/** `content` gets `act(work)`, which shows the work's refusal within this section. */
function section(title, content) {
  const outcome = panel(async (_, work) => void (await work()));
  return h("section.part", h("h2", title), content(outcome.refresh), outcome);
}

function aliasControls(model, aliases, act) {
  const actions = (alias) =>
    h(
      "div.controls",
      alias.previous && button(`Roll back ${alias.name}`, () => act(() => rollBack(alias))),
      button(`Remove ${alias.name}`, () => act(() => removeAlias(alias))),
    );
  const columns = [
    ["Alias", (alias) => alias.name],
    ["Points here since", (alias) => when(alias.updated_at), "short"],
    ["Appended rows", appendedRows],
    ["", actions],
  ];
  const name = input({ required: true, placeholder: "new, or in use" });
  return [
    aliases.length ? table(columns, aliases) : h("p.quiet", "No alias points at this model."),
    form(
      () => act(() => point(name.value.trim(), model)),
      field("Alias", name, "alias"),
      h("button", "Point it here"),
    ),
  ];
}

function appendedRows({ appended, pending, rejected, error }) {
  if (appended === 0) return "none";
  return `${counted(appended, "row")}, ${pending} pending, ${rejected} rejected${error ? `: ${error}` : ""}`;
}

/** The alias moves only if it is still where the user was told that it is. */
async function move(alias, model, ifMatch) {
  await json(path("aliases", alias), { method: "PUT", body: { model }, ifMatch }).catch((error) => {
    throw error.status === 412
      ? new Error(`${alias} has moved meanwhile. Reload the page to see where.`)
      : error;
  });
  show(link("models", alias, "manage"));
}

function show(address) {
  if (location.hash === address) reload();
  else location.hash = address;
}

async function point(name, model) {
  const alias = await ifThere(path("aliases", name));
  const told = `${name} now serves ${alias?.model}. Every caller will get this model instead.`;
  if (!alias || alias.model === model.id || (await confirmed(`Move ${name}`, told)))
    await move(name, model.id, alias?.model);
}

async function rollBack({ name, model, previous, appended }) {
  const told = `Every caller of ${name} will get ${previous}, which it served before. This model is kept.`;
  const rows = appended > 0 && "Rows that were appended since then stay with this model.";
  if (await confirmed(`Roll back ${name}`, told, rows)) await move(name, previous, model);
}

async function removeAlias({ name, model }) {
  if (!(await confirmed(`Remove ${name}`, `Calls to ${name} will fail. The model is kept.`))) return;
  await remove("aliases", name);
  show(link("models", model, "manage"));
}

function downloads(tensor, act) {
  const stem = tensor.model.aliases[0] ?? tensor.model.id;
  const csv = { format: "csv" };
  const files = [
    ["The model", ["export"], ".tuckerbox"],
    ["Filled gaps", ["completed"], "-gaps.csv", { ...csv, only: "missing", level: 0.9 }],
    ["Every cell", ["completed"], "-completed.csv", csv],
    ...(tensor.roles ? [["Everyone's top ten", ["recommendations"], "-recommendations.csv", csv]] : []),
    ...tensor.modes.map((mode) => [`Factors of ${mode}`, ["factors", mode], `-${mode}.csv`, csv]),
  ];
  return h(
    "div.controls",
    files.map(([title, steps, ending, query]) =>
      button(title, () => act(() => download(tensor.path(...steps), stem + ending, query))),
    ),
  );
}

async function refit({ id, aliases: [alias] }) {
  const moves = alias ? `When the job succeeds, ${alias} moves to the new model.` : "No alias moves.";
  if (
    !(await confirmed("Refit", "This fits a new model afresh, on all the data that this one holds.", moves))
  )
    return;
  location.hash = link("jobs", (await json(path("jobs"), { body: { refit: id, alias } })).id);
}

async function erase({ id, aliases }) {
  if (aliases.length)
    throw new Error(`This model is served as ${listed(aliases)}. Remove or move that first.`);
  if (!(await confirmed("Delete the model", "This cannot be undone. Its datasets stay."))) return;
  await remove("models", id);
  location.replace(link("models"));
}
