// Where a model comes from.

import { link } from "../address.js";
import { ifThere, list, path } from "../api.js";
import { h } from "../dom.js";
import { table } from "../table.js";
import { datasetTitle, shape, when } from "../words.js";

const MOST_ANCESTORS = 20;

/** From the list of models, since asking for each by its id would have the service load them all. */
export async function lineage(model) {
  const byId = new Map((await list("models", { limit: 1000 })).items.map((each) => [each.id, each]));
  const chain = [model];
  while (chain.length <= MOST_ANCESTORS && byId.has(chain.at(-1).parent))
    chain.push(byId.get(chain.at(-1).parent));
  const rows = await Promise.all(chain.map(async (each) => ({ ...each, ...(await origin(each)) })));
  const columns = [
    [
      "Model",
      ({ id }) => (id === model.id ? "this one" : h("a", { href: link("models", id, "manage") }, id)),
    ],
    ["Made by", (row) => row.how],
    ["From the files", (row) => row.files],
    ["Shape", (row) => shape(row.modes)],
    ["Created", (row) => when(row.created_at), "short"],
  ];
  const { parent } = chain.at(-1);
  return [
    table(columns, rows),
    parent && h("p.quiet", `Before that came ${parent}, which is not listed or has been deleted.`),
  ];
}

async function origin(model) {
  const job = model.job && (await ifThere(path("jobs", model.job)));
  const ids = job
    ? [job.dataset, ...Object.values(job.features ?? {})].filter(Boolean)
    : (model.datasets ?? []).slice(-MOST_ANCESTORS);
  const files = await Promise.all(ids.map((id) => ifThere(path("datasets", id))));
  const shown = (dataset) =>
    h(
      "div",
      dataset ? h("a", { href: link("datasets", dataset.id) }, datasetTitle(dataset)) : "a deleted one",
    );
  return { how: howMade(model, job), files: files.map(shown) };
}

function howMade(model, job) {
  if (job) return job.refit ? "a refit" : job.update ? "an update" : "a fit";
  if (model.job) return "a deleted job";
  return model.parent ? "appended rows" : "an import";
}
