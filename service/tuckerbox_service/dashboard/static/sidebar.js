// The lists beside every page: what is under way, what backends use, and what is new.

import { isAt, link } from "./address.js";
import { list } from "./api.js";
import { errorNote, fill, h } from "./dom.js";
import { modelTitle, percent, shape, when } from "./words.js";

const RECENT = 5;
const ALL = 1000;

const lists = document.getElementById("lists");
const group = (title, entries) => entries.length > 0 && [h("h3", title), entries];
const entry = (href, title, remark) =>
  h("a", { href, ariaCurrent: isAt(href) ? "page" : null }, h("span", title), h("small", remark));

function jobEntry(job) {
  const remark = job.state === "running" ? `${percent(job.progress.fraction)} done` : job.state;
  return entry(link("jobs", job.id), job.alias ?? job.id, remark);
}

async function readLists() {
  const pages = await Promise.all([
    list("jobs", { state: "running", limit: ALL }),
    list("jobs", { state: "queued", limit: ALL }),
    list("jobs", { limit: RECENT }),
    list("aliases", { limit: ALL }),
    list("models", { limit: 100 }),
  ]);
  const [running, queued, jobs, aliases, models] = pages.map(({ items }) => items);
  dispatchEvent(new CustomEvent("aliases", { detail: aliases }));
  const aliasEntry = (alias) => {
    const model = models.find(({ id }) => id === alias.model);
    return entry(link("models", alias.name), alias.name, model ? shape(model.modes) : when(alias.updated_at));
  };
  const unnamed = models.filter((model) => !model.aliases.length && !model.interim).slice(0, RECENT);
  return [
    group("Under way", [...running, ...queued.toReversed()].map(jobEntry)),
    group("Aliases", aliases.toSorted((a, b) => a.name.localeCompare(b.name)).map(aliasEntry)),
    group(
      "Without an alias",
      unnamed.map((model) => entry(link("models", model.id), modelTitle(model), when(model.created_at))),
    ),
    models.length === 0 && h("p.quiet", "No models yet"),
    group("Alias not moved", jobs.filter((job) => job.model && job.alias_conflict).map(jobEntry)),
    group("Failed", jobs.filter((job) => job.state === "failed").map(jobEntry)),
  ];
}

export async function refreshSidebar() {
  for (const section of document.querySelectorAll("#sections a")) {
    section.ariaCurrent = location.hash.replace(/\/$/, "") === section.hash ? "page" : null;
  }
  const fresh = h("div", await readLists().catch(errorNote));
  if (fresh.isEqualNode(lists.firstChild)) return;
  const focused = lists.contains(document.activeElement) && document.activeElement.hash;
  fill(lists, fresh);
  [...fresh.querySelectorAll("a")].find(({ hash }) => hash === focused)?.focus();
}
