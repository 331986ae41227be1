// A fit, or the reading of a source, as it runs.

import { link } from "../address.js";
import { json, lines, parse, path } from "../api.js";
import { objectiveChart } from "../charts.js";
import { button, errorNote, fill, h, note, panel, tile } from "../dom.js";
import { refreshSidebar } from "../sidebar.js";
import { number, whole } from "../words.js";

const MOST_POINTS = 1000;
const RECONNECT_MS = 1000;
const TITLES = {
  queued: "Waiting to fit",
  succeeded: "Fitted",
  failed: "Could not fit",
  canceled: "Stopped fitting",
};
const SOURCE_TITLES = {
  queued: "Waiting to read",
  succeeded: "Read",
  failed: "Could not read",
  canceled: "Stopped reading",
};

function titleOf(job) {
  if (job.source) return `${SOURCE_TITLES[job.state] ?? "Reading"} ${job.source}`;
  return `${TITLES[job.state] ?? "Fitting"} ${(!job.alias_conflict && job.alias) || "a model"}`;
}

const hasEnded = (job) => !["queued", "running"].includes(job.state);

export async function jobPage(id, signal) {
  const first = await json(path("jobs", id), { signal });
  const [title, tiles, notes] = [h("h1"), h("div.tiles"), h("div.stack")];
  const bar = h("progress", { ariaLabel: "Progress" });
  const curve = liveCurve();
  const canceling = panel(async () => void (await json(path("jobs", id, "cancel"), { method: "POST" })));
  const cancel = button("Cancel", canceling.refresh);
  const card = h("section.card", bar, !first.source && curve, h("div.controls", cancel), canceling);
  let { state } = first;

  function show(job) {
    const { fraction, sweep, objective, stage } = job.progress;
    fill(title, titleOf(job));
    fill(
      tiles,
      tile(
        "State",
        job.state,
        job.attempt > 1 ? `attempt ${job.attempt}` : job.state === "queued" && "waiting for a worker",
      ),
      tile("Done", `${Math.floor(100 * fraction)}%`, job.state === "running" && stage),
      !job.source && tile("Sweep", whole(sweep), objective !== null && `objective ${number(objective)}`),
    );
    fill(
      notes,
      job.error && errorNote({ message: job.error, status: 422 }),
      job.alias_conflict && conflictNote(job),
    );
    bar.value = fraction;
    cancel.hidden = bar.hidden = hasEnded(job);
    curve.add(job.progress);
    card.hidden = hasEnded(job) && objective === null;
    if (job.state !== state) refreshSidebar();
    state = job.state;
    if (job.source && job.dataset) location.replace(link("datasets", job.dataset));
    if (job.model && !job.alias_conflict)
      location.replace(link("models", (job !== first && job.alias) || job.model));
  }

  show(first);
  follow(id, signal, show, (error) => fill(notes, errorNote(error)));
  return [h("header", title, h("p.quiet", id)), tiles, notes, card];
}

function conflictNote({ alias, model }) {
  const made = model && [
    " To serve its model after all, open ",
    h("a", { href: link("models", model, "manage") }, model),
    " and point the alias there.",
  ];
  return note(
    `Someone changed the alias ${alias} after this job was accepted, so the job leaves it alone.`,
    made,
  );
}

/** A job outlives a restart of the service, so a stream that breaks is opened again. */
async function follow(id, signal, show, showError) {
  while (!signal.aborted) {
    try {
      for await (const text of lines(path("jobs", id, "events"), { signal })) {
        if (!text.startsWith("data:") || signal.aborted) continue;
        const job = parse(text.slice("data:".length));
        show(job);
        if (hasEnded(job)) return;
      }
    } catch (error) {
      showError(error);
      if (error.status === 404) return;
    }
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

/** Each candidate of a search, and each stage, starts the curve anew: their objectives do not compare. */
function liveCurve() {
  const area = objectiveChart([], []);
  let points = [];
  area.add = (now) => {
    const last = points.at(-1);
    if (now.objective === null || (last?.stage === now.stage && last.sweep === now.sweep)) return;
    if (last && (last.stage !== now.stage || last.sweep > now.sweep)) points = [];
    if (points.length >= MOST_POINTS) points = points.filter((_, n) => n % 2);
    points.push(now);
    const { data } = area.chart;
    data.labels = data.names = points.map((point) => point.sweep);
    data.datasets[0].data = points.map((point) => point.objective);
    area.chart.update();
  };
  return area;
}
