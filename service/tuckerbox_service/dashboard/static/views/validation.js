// How good the fit is, and how it was chosen.

import { objectiveChart } from "../charts.js";
import { h, number, table, whole } from "../dom.js";

const METHODS = {
  held_out: "Errors on cells that were held out of a fit.",
  leave_one_out: "Errors on each cell as if it had been left out, estimated from the fit.",
};

const DRAWS = "This model averages random draws, so its objective wanders about a level instead of settling.";

const GAPS = { lone: "alone", outage: "in outages", ahead: "ahead of the last time" };

export function validationView({ model }) {
  const { validation, ranking, convergence, selection, diagnostics, spec } = model;
  const warnings = [
    validation &&
      losesToBaseline(validation) &&
      "This model predicts unseen cells no better than the baseline.",
    ranking &&
      ranking.ndcg <= ranking.baseline_ndcg &&
      "This model ranks unseen cells no better than the baseline.",
    convergence.converged === false &&
      `The fit stopped at its ${convergence.stopped_by} before it had converged.`,
    diagnostics.degenerate && "Two components mostly cancel each other. Try a lower rank.",
  ];
  return [
    warnings.map((text) => text && h("p.note", text)),
    h(
      "div.pair",
      h("div.stack", h("h2", "Against the baseline"), figures(model), selection && candidates(selection)),
      h(
        "div.stack",
        h("h2", "Convergence"),
        curve(convergence),
        h("p.quiet", convergence.converged === null ? DRAWS : "Lower is better."),
      ),
    ),
    h("details", h("summary", "The resolved spec"), h("pre", JSON.stringify(spec, null, 2))),
  ];
}

function losesToBaseline(validation) {
  const slices = Object.values(validation.slices);
  return (slices.length ? slices : [validation]).every(({ rmse, baseline_rmse }) => rmse >= baseline_rmse);
}

function figures({ validation, ranking, selection }) {
  if (validation) return errors(validation);
  if (ranking) return rankingFigures(ranking);
  return h("p.quiet", selection ? "See the loss of what was tried." : "This model has no validation figures.");
}

function errors(validation) {
  const slices = Object.entries(validation.slices);
  const rows = slices.length ? slices : [["all", validation]];
  const gaps = slices.length ? [] : Object.entries(validation.by_gap);
  const figure = (title, name) => [title, ([, own]) => own[name], number];
  const columns = [
    ["Slice", ([label]) => label],
    ["Cells", ([, { cells }]) => cells, whole],
    figure("RMSE", "rmse"),
    figure("Baseline", "baseline_rmse"),
    ...(rows.some(([, { log_loss }]) => log_loss !== null)
      ? [figure("Log loss", "log_loss"), figure("Baseline", "baseline_log_loss")]
      : []),
  ];
  return [
    table(columns, rows),
    gaps.length > 1 ? table([["Held out", ([gap]) => GAPS[gap]], ...columns.slice(1, 4)], gaps) : null,
    h("p.quiet", `${METHODS[validation.method]} The baseline predicts the slice's mean.`),
  ];
}

function rankingFigures(ranking) {
  const columns = [
    [`NDCG@${ranking.depth}`, ({ ndcg }) => ndcg, number],
    ["Baseline", ({ baseline_ndcg }) => baseline_ndcg, number],
  ];
  const remark = "How high held-out cells are ranked; 1 is best. The baseline lists the most popular labels.";
  return [table(columns, [ranking]), h("p.quiet", remark)];
}

function candidates(selection) {
  const columns = [
    ["Kind", ({ spec }) => spec.kind],
    ["Rank", ({ spec }) => spec.rank],
    ["Likelihood", ({ spec }) => (spec.likelihood.by ? `by ${spec.likelihood.by}` : spec.likelihood)],
    ["Noise", ({ spec }) => spec.noise ?? ""],
    ["Ridge", ({ spec }) => spec.ridge ?? ""],
    ["Confidence", ({ spec }) => spec.confidence ?? ""],
    ["Pooled", ({ spec }) => spec.pooled?.join(", ") ?? ""],
    ["Loss", ({ loss }) => loss, number],
  ].filter(([, of]) => selection.candidates.some((candidate) => of(candidate) !== ""));
  const ranked = selection.candidates.toSorted((a, b) => a.loss - b.loss);
  const remarks = [`Loss: ${selection.measure}. The baseline's is 1.`, `Why: ${selection.reason}.`];
  return [h("h2", "What was tried"), table(columns, ranked), remarks.map((text) => h("p.quiet", text))];
}

/** A long trace comes thinned, so its points are spread over the sweeps. */
function curve({ objective, sweeps }) {
  const labels = objective.map((_, n) => Math.round(((n + 1) * sweeps) / objective.length));
  return objectiveChart(labels, objective);
}
