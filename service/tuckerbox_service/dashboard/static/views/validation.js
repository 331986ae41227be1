// How good the fit is, and how it was chosen.

import { objectiveChart } from "../charts.js";
import { h, tile } from "../dom.js";
import { figure, table } from "../table.js";
import { number, seconds, whole } from "../words.js";

const METHODS = {
  held_out: "Errors on cells that were held out of a fit.",
  leave_one_out: "Errors on each cell as if it had been left out, estimated from the fit.",
};
const DRAWS = "This model averages random draws, so its objective wanders about a level instead of settling.";
const GAPS = { lone: "single gaps", outage: "outages", ahead: "the last steps (a backtest)" };

export function validationView({ model }) {
  const { validation, ranking, convergence, selection, spec } = model;
  const curve = h(
    "div.stack",
    objectiveOf(convergence),
    h("p.quiet", convergence.converged === null ? DRAWS : "Lower is better."),
  );
  return [
    h("div.tiles", headlines(model)),
    validation && errors(validation),
    ranking && rankingFigures(ranking),
    selection && h("details", h("summary", "What was tried"), candidates(selection)),
    h("details", h("summary", "Convergence"), curve),
    h("details", h("summary", "The resolved spec"), h("pre", JSON.stringify(spec, null, 2))),
  ];
}

function headlines({ spec, convergence, diagnostics, observed }) {
  const families = [...new Set(diagnostics.slices.map((slice) => slice.likelihood))];
  const { explained_variance: explained, set_aside: wild } = diagnostics;
  return [
    tile("Model", spec.kind, `rank ${[spec.rank].flat().join(" × ")}, ${families.join(", ")}`),
    tile(
      "Values",
      whole(observed),
      wild > 0 ? `${whole(wild)} set aside as wild; see Anomalies` : "were fitted",
    ),
    explained !== null && tile("Variance explained", `${(100 * explained).toFixed(1)}%`, "by the components"),
    tile("Fitted in", seconds(convergence.seconds), `${whole(convergence.sweeps)} sweeps`),
  ];
}

/** Each row is [name, figures]. Columns without figures are left out. */
function errorTable(title, rows) {
  const columns = [
    ["Its error", "rmse"],
    ["The mean's", "baseline_rmse"],
    ["The simple method's", "series_baseline_rmse"],
    ["Its log loss", "log_loss"],
    ["The mean's log loss", "baseline_log_loss"],
  ].filter(([, name]) => rows.some(([, own]) => own[name] !== null));
  return table(
    [
      [title, ([name]) => name],
      ["Cells", ([, { cells }]) => whole(cells), "number"],
      ...columns.map(([heading, name]) => figure(heading, ([, own]) => own[name])),
    ],
    rows,
  );
}

function errors(validation) {
  const slices = Object.entries(validation.slices);
  const gaps = Object.entries(validation.by_gap).map(([gap, own]) => [GAPS[gap], own]);
  const hasSeries = gaps.some(([, own]) => own.series_baseline_rmse !== null);
  return [
    h("h2", "Error on unseen values"),
    slices.length > 0 && errorTable("Slice", slices),
    (gaps.length > 0 || slices.length === 0) &&
      errorTable("Hidden", gaps.length ? gaps : [["any cells", validation]]),
    h(
      "p.quiet",
      `${METHODS[validation.method]} Each is a root mean square, in the values' units.`,
      hasSeries &&
        " The simple method is linear interpolation or, ahead, repeating the last season or value.",
    ),
  ];
}

function rankingFigures(ranking) {
  const columns = [["List", ([name]) => name], figure(`NDCG@${ranking.depth}`, ([, ndcg]) => ndcg)];
  return [
    h("h2", "Quality of its lists"),
    table(columns, [
      ["this model's", ranking.ndcg],
      ["the most popular", ranking.baseline_ndcg],
    ]),
    h(
      "p.quiet",
      `How high hidden items are ranked, from 0 to 1. The difference has a standard error of ${number(ranking.standard_error)}.`,
    ),
  ];
}

function candidates(selection) {
  const columns = [
    ["Kind", ({ spec }) => spec.kind],
    ["Rank", ({ spec }) => String(spec.rank)],
    ["Likelihood", ({ spec }) => (spec.likelihood.by ? `by ${spec.likelihood.by}` : spec.likelihood)],
    ["Noise", ({ spec }) => spec.noise ?? ""],
    ["Ridge", ({ spec }) => number(spec.ridge)],
    ["Confidence", ({ spec }) => number(spec.confidence)],
    ["Pooled", ({ spec }) => spec.pooled?.join(", ") ?? ""],
    figure("Loss", ({ loss }) => loss),
  ].filter(([, of]) => selection.candidates.some((candidate) => of(candidate) !== ""));
  const ranked = selection.candidates.toSorted((a, b) => a.loss - b.loss);
  const remarks = [`Loss: ${selection.measure}. The baseline's is 1.`, `Why: ${selection.reason}.`];
  return h(
    "div.stack",
    table(columns, ranked),
    remarks.map((text) => h("p.quiet", text)),
  );
}

/** A long trace comes thinned, so its points are spread over the sweeps. */
function objectiveOf({ objective, sweeps }) {
  return objectiveChart(
    objective.map((_, n) => Math.round(((n + 1) * sweeps) / objective.length)),
    objective,
  );
}
