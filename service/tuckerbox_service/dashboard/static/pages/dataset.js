// A stored dataset.

import { link } from "../address.js";
import { json, path, remove } from "../api.js";
import { button, card, confirmed, h, heading, panel } from "../dom.js";
import { fitCard } from "../fitting/fit.js";
import { summary } from "../fitting/summary.js";
import { bytes, datasetTitle, when } from "../words.js";
import { jobsTable } from "./lists.js";

export async function datasetPage(id, signal) {
  const dataset = await json(path("datasets", id), { signal });
  const fitting = fitCard(async () => dataset, signal);
  await fitting.offer(dataset);
  const deleting = panel(async () => {
    const consequence = "Its models go on working, and keep their own copy of its values.";
    if (!(await confirmed(`Delete ${datasetTitle(dataset)}`, consequence))) return;
    await remove("datasets", id);
    location.replace(link("datasets"));
  });
  return [
    heading(datasetTitle(dataset), `${bytes(dataset.bytes)} · ${when(dataset.created_at)} · ${id}`),
    card("What it holds", summary(dataset)),
    fitting,
    card("Its jobs", jobsTable({ dataset: id }, "No job has used it.")),
    h("div.controls", button("Delete the dataset", deleting.refresh, "danger")),
    deleting,
  ];
}
