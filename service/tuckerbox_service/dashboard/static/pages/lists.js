// Every model, dataset and job.

import { choice, link } from "../address.js";
import { list } from "../api.js";
import { asking, card, h, heading, panel, select } from "../dom.js";
import { pagedTable } from "../table.js";
import { bytes, datasetTitle, kindAndRank, modelTitle, shape, when, whole } from "../words.js";

const PAGE = 50;
const STATES = ["queued", "running", "succeeded", "failed", "canceled"];

const paged = (kind, columns, ifEmpty, filters) =>
  pagedTable(columns, (cursor) => list(kind, { limit: PAGE, cursor, ...filters }), ifEmpty);
const created = ["Created", (record) => when(record.created_at), "short"];
const size = ["Size", (record) => bytes(record.bytes), "number"];

export function modelsPage() {
  const columns = [
    ["Model", (model) => h("a", { href: link("models", model.id) }, modelTitle(model))],
    ["Shape", (model) => shape(model.modes)],
    ["Kind", (model) => kindAndRank(model.spec)],
    size,
    created,
  ];
  return [
    heading("Models", "A model never changes. An alias is a name that moves from one model to the next."),
    card(null, paged("models", columns, "There are no models yet.")),
  ];
}

export function datasetsPage() {
  const columns = [
    ["Dataset", (dataset) => h("a", { href: link("datasets", dataset.id) }, datasetTitle(dataset))],
    ["Holds", (dataset) => `${dataset.features_of ? "attributes of " : ""}${shape(dataset.modes)}`],
    ["Values", (dataset) => whole(dataset.observed), "number"],
    size,
    created,
  ];
  return [
    heading("Datasets", "The files that have been uploaded. Open one to fit it again, or to delete it."),
    card(null, paged("datasets", columns, "There are no datasets yet.")),
  ];
}

const jobKind = (job) => (job.source ? "source" : job.refit ? "refit" : job.update ? "update" : "fit");

export function jobsTable(filters, ifEmpty) {
  const columns = [
    ["Job", (job) => h("a", { href: link("jobs", job.id) }, job.id)],
    ["Kind", jobKind],
    ["Alias", (job) => job.alias && `${job.alias}${job.alias_conflict ? " (not moved)" : ""}`],
    ["State", (job) => h(`span.state.${job.state}`, job.state)],
    created,
  ];
  return paged("jobs", columns, ifEmpty, filters);
}

export function jobsPage() {
  const state = select([["", "any"], ...STATES]);
  const jobs = panel(() => jobsTable({ state: state.value || null }, "There are no such jobs."));
  return [
    heading("Jobs", "A job that has succeeded leads to its model, or to the dataset that it read."),
    card(null, asking(jobs, choice("State", state, "state"))),
  ];
}
