// A model's page: its headline figures, and a tab for each view.

import { json, path } from "./api.js";
import { h, link, number, panel, shape, tile, whole } from "./dom.js";
import { Tensor } from "./tensor.js";
import { anomaliesView } from "./views/anomalies.js";
import { factorsView } from "./views/factors.js";
import { forecastView } from "./views/forecast.js";
import { incidentsView } from "./views/incidents.js";
import { predictView, recommendView } from "./views/queries.js";
import { sliceView } from "./views/slice.js";
import { validationView } from "./views/validation.js";

const VIEWS = new Map([
  ["Validation", validationView],
  ["Factors", factorsView],
  ["Slice", sliceView],
  ["Anomalies", anomaliesView],
  ["Incidents", incidentsView],
  ["Forecast", forecastView],
  ["Predict", predictView],
  ["Recommend", recommendView],
]);

let current = null; // its labels serve every tab

export const modelTitle = (model) =>
  model.aliases.join(", ") || model.modes.map((mode) => mode.name).join(" × ");

export async function modelPage(name, tab, signal) {
  const model = await json(path("models", name), { signal });
  if (current?.model.id !== model.id) current = new Tensor(model);
  const tensor = Object.assign(current, { model });
  const titles = [...VIEWS.keys()];
  const open = titles.find((title) => title.toLowerCase() === tab) ?? titles[0];
  const tabs = titles.map((title) =>
    h(
      "a",
      { href: link("models", name, title.toLowerCase()), ariaCurrent: title === open ? "page" : null },
      title,
    ),
  );
  const view = panel(() => VIEWS.get(open)(tensor));
  view.refresh();
  return [
    h("header", h("h1", modelTitle(model)), h("p.quiet", `${shape(model.modes)} · ${model.id}`)),
    h("div.tiles", headlines(model)),
    h("section.card", h("div.tabs", tabs), view),
  ];
}

function headlines({ spec, validation, ranking, convergence, diagnostics, observed }) {
  const families = [...new Set(diagnostics.slices.map((slice) => slice.likelihood))];
  return [
    tile("Model", spec.kind, `rank ${[spec.rank].flat().join(" × ")}, ${families.join(", ")}`),
    validation && errorTile(validation),
    ranking && rankingTile(ranking),
    diagnostics.explained_variance === null
      ? null
      : tile(
          "Variance explained",
          `${(100 * diagnostics.explained_variance).toFixed(1)}%`,
          `of ${whole(observed)} fitted values`,
        ),
    diagnostics.set_aside ? tile("Set aside", whole(diagnostics.set_aside), "wild values; see Anomalies") : null,
    tile("Fitted in", `${convergence.seconds.toFixed(1)} s`, `${whole(convergence.sweeps)} sweeps`),
  ];
}

function rankingTile({ depth, ndcg, baseline_ndcg }) {
  const remark = `NDCG@${depth}; the baseline's is ${number(baseline_ndcg)}`;
  return tile("Ranking of unseen cells", number(ndcg), remark);
}

/** Slices have units of their own, so an error pooled over them would say little. */
function errorTile(validation) {
  const slices = Object.values(validation.slices);
  if (slices.length < 2) {
    return tile(
      "Error on unseen cells",
      number(validation.rmse),
      `RMSE; the baseline's is ${number(validation.baseline_rmse)}`,
    );
  }
  const better = slices.filter((slice) => slice.rmse < slice.baseline_rmse);
  return tile(
    "Beats the baseline in",
    `${better.length} of ${slices.length} slices`,
    "by RMSE on unseen cells",
  );
}
