// The routes.

import { steps } from "./address.js";
import { fill, panel } from "./dom.js";
import { datasetPage } from "./pages/dataset.js";
import { jobPage } from "./pages/job.js";
import { datasetsPage, jobsPage, modelsPage } from "./pages/lists.js";
import { modelPage } from "./pages/model.js";
import { uploadPage } from "./pages/upload.js";
import { refreshSidebar } from "./sidebar.js";

const REFRESH_MS = 5000;
const PAGES = new Map([
  ["models", { all: modelsPage, one: modelPage }],
  ["datasets", { all: datasetsPage, one: datasetPage }],
  ["jobs", { all: jobsPage, one: jobPage }],
]);

const page = panel((signal) => {
  const [kind, name, tab] = steps();
  if (!kind) return uploadPage(signal);
  if (!PAGES.has(kind)) throw new Error("There is no page at this address.");
  return name ? PAGES.get(kind).one(name, signal, tab) : PAGES.get(kind).all();
});

function show() {
  page.refresh();
  refreshSidebar();
}

fill(document.querySelector("main"), page);
addEventListener("hashchange", show);
addEventListener("outdated", show);
setInterval(() => document.hidden || document.querySelector("dialog[open]") || refreshSidebar(), REFRESH_MS);
show();
