// The routes, and the lists of models and jobs beside them.

import { json, path } from "./api.js";
import { errorNote, fill, h, link, panel } from "./dom.js";
import { jobPage } from "./job.js";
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

async function readLists() {
  const newest = async (kind, limit = LISTED) =>
    (await json(path(kind), { query: [["limit", limit]] })).items;
  const [models, jobs, aliases] = await Promise.all([
    newest("models"),
    newest("jobs"),
    newest("aliases", 1000),
  ]);
  const older = aliases.filter((alias) => !models.some((model) => model.id === alias.model));
  const withoutModel = jobs.filter((job) => job.state !== "succeeded");
  return [
    h("h3", "Models"),
    models.map((model) =>
      entry(link("models", model.id), modelTitle(model), `${model.spec.kind} · ${when(model)}`),
    ),
    older.map((alias) => entry(link("models", alias.model), alias.name, "alias")),
    models.length === 0 && h("p.quiet", "None yet"),
    withoutModel.length > 0 && h("h3", "Jobs"),
    withoutModel.map((job) =>
      entry(link("jobs", job.id), job.alias ?? job.id, `${job.state} · ${when(job)}`),
    ),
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
