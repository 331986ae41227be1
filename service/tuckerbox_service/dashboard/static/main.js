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

const main = fill(document.querySelector("main"), page);

async function show() {
  refreshSidebar();
  await page.refresh();
  document.title = [main.querySelector("h1")?.textContent, "Tuckerbox"].filter(Boolean).join(" · ");
}

/** The keyboard starts at the top of a new page, and not among the lists beside it. */
function enter() {
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

document.getElementById("skip").onclick = enter;
addEventListener("hashchange", () => {
  if (!document.activeElement.closest(".tabs")) enter();
  show();
});
addEventListener("outdated", show);
setInterval(() => document.hidden || document.querySelector("dialog[open]") || refreshSidebar(), REFRESH_MS);
show();
