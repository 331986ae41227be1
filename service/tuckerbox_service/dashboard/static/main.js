// The routes, and the lists of models and jobs beside them.

import { json, path } from "./api.js";
import { errorNote, fill, h, link, panel } from "./dom.js";
import { hasEnded, jobPage } from "./job.js";
import { modelPage, modelTitle } from "./model.js";
import { uploadPage } from "./upload.js";

const LISTED = 30;
const REFRESH_MS = 5000;

const lists = document.getElementById("lists");
const page = panel((signal) => {
  const [kind, name, tab] = location.hash.slice(1).split("/").map(decodeURIComponent);
  if (kind === "models") return modelPage(name, tab, signal);
  return kind === "jobs" ? jobPage(name, signal) : uploadPage(signal);
});

function entry(href, title, remark) {
  const ariaCurrent = `${location.hash}/`.startsWith(`${href}/`) ? "page" : null;
  return h("a", { href, ariaCurrent }, h("span", title), h("small", remark));
}

const when = (record) =>
  new Date(record.created_at).toLocaleString([], { dateStyle: "short", timeStyle: "short" });

const modelEntry = (model) =>
  entry(link("models", model.id), modelTitle(model), `${model.spec.kind} · ${when(model)}`);
const jobEntry = (job) => entry(link("jobs", job.id), job.alias ?? job.id, `${job.state} · ${when(job)}`);
const group = (title, entries) => entries.length > 0 && [h("h3", title), entries];

/** What is under way and what backends use come first, so that old experiments cannot bury them. */
async function readLists() {
  const newest = async (kind, limit = LISTED) =>
    (await json(path(kind), { query: [["limit", limit]] })).items;
  const [models, jobs, aliases] = await Promise.all([
    newest("models"),
    newest("jobs"),
    newest("aliases", 1000),
  ]);
  const older = aliases.filter((alias) => !models.some((model) => model.id === alias.model));
  const named = [
    ...models.filter((model) => model.aliases.length).map(modelEntry),
    ...older.map((alias) => entry(link("models", alias.model), alias.name, "alias")),
  ];
  return [
    group("Under way", jobs.filter((job) => !hasEnded(job)).map(jobEntry)),
    group("Models with an alias", named),
    group("Models", models.filter((model) => !model.aliases.length).map(modelEntry)),
    models.length === 0 && h("p.quiet", "No models yet"),
    group("Alias not moved", jobs.filter((job) => job.model && job.alias_conflict).map(jobEntry)),
    group("Failed or canceled", jobs.filter((job) => hasEnded(job) && !job.model).map(jobEntry)),
  ];
}

async function refreshLists() {
  const fresh = h("div", await readLists().catch(errorNote));
  if (!fresh.isEqualNode(lists.firstChild)) fill(lists, fresh); // or the keyboard's focus would be lost
}

function navigate() {
  page.refresh();
  refreshLists();
}

fill(document.querySelector("main"), page);
addEventListener("hashchange", navigate);
addEventListener("jobended", refreshLists);
setInterval(() => document.hidden || document.querySelector("dialog[open]") || refreshLists(), REFRESH_MS);
navigate();
