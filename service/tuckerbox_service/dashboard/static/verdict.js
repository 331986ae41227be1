// What a model's figures come to, in words.

import { percent } from "./words.js";

const NEGLIGIBLE = 0.05;

const TASKS = {
  lone: ["Fills single gaps", "interpolation"],
  outage: ["Fills outages", "interpolation"],
  ahead: ["Forecasts", "repeating the last season or value"],
};

const mean = (figures) => figures.reduce((sum, figure) => sum + figure, 0) / figures.length;

/** Each finding is {text, good}, and there is always one. */
export function findings(model) {
  const found = [...errorFindings(model), ...rankingFindings(model)];
  return found.length ? found : [{ text: unmeasured(model), good: false }];
}

export function warnings({ convergence, diagnostics }) {
  const cutShort = convergence.stopped_by === "time_limit";
  return [
    cutShort && "The time limit cut this fit short. A higher one may give a better model.",
    !cutShort && convergence.converged === false && "The fit used all its sweeps before it had converged.",
    diagnostics.degenerate && "Two components mostly cancel each other. Try a lower rank.",
  ].filter(Boolean);
}

/** `ratio` is the model's error over the baseline's. */
function errorFinding(task, baseline, ratio) {
  const good = ratio <= 1 - NEGLIGIBLE;
  if (good)
    return { text: `${task} with ${percent(Math.min(1 - ratio, 0.99))} less error than ${baseline}.`, good };
  if (ratio < 1 + NEGLIGIBLE) return { text: `${task} no better than ${baseline}, or hardly.`, good };
  return { text: `${task} worse than ${baseline}.`, good };
}

function gapFinding({ validation }, gap) {
  const figures = validation?.by_gap[gap];
  return figures?.series_baseline_rmse
    ? errorFinding(...TASKS[gap], figures.rmse / figures.series_baseline_rmse)
    : null;
}

/** The mean is too weak a baseline for series, so it is named only if there is no other, or if even it is not beaten. */
function errorFindings(model) {
  if (!model.validation) return [];
  const slices = Object.values(model.validation.slices);
  const parts = (slices.length ? slices : [model.validation]).filter((part) => part.baseline_rmse > 0);
  if (parts.length === 0) return [];
  const ratio = mean(parts.map((part) => part.rmse / part.baseline_rmse)); // slices have units of their own
  const overall = errorFinding("Predicts unseen values", "guessing the mean", ratio);
  const byGap = Object.keys(TASKS).flatMap((gap) => gapFinding(model, gap) ?? []);
  return byGap.length && overall.good ? byGap : [overall, ...byGap];
}

function rankingFindings({ ranking }) {
  if (!ranking) return [];
  const { ndcg, baseline_ndcg: baseline, standard_error } = ranking;
  const good = ndcg - baseline > Math.max(2 * standard_error, NEGLIGIBLE * baseline);
  const text = `Recommends ${good ? gainOver(ndcg / baseline) : "no better than"} a list of the most popular`;
  return [{ text: good ? `${text}.` : `${text}, or hardly.`, good }];
}

function gainOver(ratio) {
  if (ratio > 100) return "far better than";
  return ratio >= 2 ? `${ratio.toFixed(1)} times as well as` : `${percent(ratio - 1)} better than`;
}

function unmeasured({ selection }) {
  return selection
    ? `No figures: ${selection.reason}.`
    : "This model has not been measured on unseen values.";
}
