// One series, or a total of several: its recent past, and the next steps with their band.

import { choice } from "../address.js";
import { band, lineChart, trace } from "../charts.js";
import { asking, h, input, note, panel } from "../dom.js";
import { labelPickers } from "../pickers.js";
import { figure, table } from "../table.js";
import { whole } from "../words.js";

const PAST_STEPS = 170;
const MOST_CELLS = 100_000;
const UNSEEN = "The data have no recent value for these labels together. Check that this series exists.";

export async function forecastView(tensor) {
  const { time } = tensor;
  if (!time) return h("p.quiet", "This model has no time mode. Name one when you start a fit.");
  const series = await labelPickers(tensor, tensor.others(time), { blank: "the total" });
  const steps = input({
    type: "number",
    min: 1,
    max: 2000,
    required: true,
    value: Math.min(Math.ceil(tensor.size(time) / 4), 48),
  });
  const answer = panel(async (signal) => {
    const given = series.chosen();
    const summed = tensor.others(time, ...given.map(([mode]) => mode));
    if (summed.includes(tensor.by))
      throw new Error(`Each ${tensor.by} has units of its own, so they have no total. Choose one.`);
    const body = {
      steps: Number(steps.value),
      given: Object.fromEntries(given),
      ...(summed.length > 0 && { sum_over: summed }),
    };
    const { results } = await tensor.post("forecast", { ...body, unknown: "error" }, signal);
    if (results.length === 0) return h("p.verdict", "The data have no series with these labels.");
    const past = await pastOf(tensor, given, summed, signal);
    const isUnseen = summed.length === 0 && past.values.every((value) => value === null);
    return [
      isUnseen && note(UNSEEN),
      chart(past, results, summed.length ? "total, with gaps filled" : "observed"),
      h("p.quiet", "Empty a box to forecast the total of its labels. ", backtest(tensor.model)),
      h("div.pair", figures(results, time), tensor.commands(["forecast", body])),
    ];
  });
  return asking(answer, series.fields, choice("Steps", steps, "steps"), h("button.primary", "Forecast"));
}

/** The last steps as an axis, and the `values` on it. */
async function pastOf(tensor, given, summed, signal) {
  const count = summed.reduce((product, mode) => product * tensor.size(mode), 1);
  const steps = Math.min(PAST_STEPS, Math.floor(MOST_CELLS / count));
  const axis = await tensor.last(tensor.time, Math.max(steps, 1), signal);
  if (steps === 0) return { axis, values: [null] };
  if (summed.length === 0) return { axis, values: await tensor.observedAlong(axis, given, signal) };
  const cells = await tensor.completed([...given, ...tensor.only(axis)], signal);
  const bySeries = Map.groupBy(cells, (cell) => JSON.stringify(summed.map((mode) => cell[mode])));
  const existing = [...bySeries.values()].filter((own) => own.some((cell) => cell.observed));
  return { axis, values: axis.labels.map((_, n) => existing.reduce((sum, own) => sum + own[n].value, 0)) };
}

function chart({ axis, values }, results, title) {
  const ahead = results.map((result) => String(result.cell[axis.mode]));
  const overlap = axis.labels.indexOf(ahead[0]); // attributes may have brought labels of the future
  const known = overlap < 1 ? axis.labels.length : overlap;
  const labels = [...axis.labels.slice(0, known), ...ahead];
  const places = labels.map((_, n) => (n < known ? axis.places[n] : axis.places[known - 1] + n - known + 1));
  const datasets = [
    trace(title, values.slice(0, known)),
    ...band("forecast", [...Array(known).fill(null), ...results]),
  ];
  return lineChart("The forecast", { ...axis, labels, places }, datasets);
}

function figures(results, time) {
  const column = (title, name) =>
    figure(
      title,
      (result) => result[name],
      (result) => result.sd,
    );
  return table(
    [
      [time, (result) => result.cell[time]],
      column("Forecast", "mean"),
      column("From", "lower"),
      column("To", "upper"),
    ],
    results,
  );
}

function backtest(model) {
  const ahead = model.validation?.by_gap.ahead;
  if (!ahead?.series_baseline_rmse)
    return "This model's forecasts were not backtested. Compare can test them on later data.";
  return `The verdict on forecasts, above, is from a backtest on ${whole(ahead.cells)} of the last values.`;
}
