// One series: its recent past, and the next steps with their band.

import { band, COLOURS, dots, lineChart } from "../charts.js";
import { field, form, h, input, panel } from "../dom.js";

const PAST_STEPS = 170;

export async function forecastView(tensor) {
  const { time } = tensor;
  if (time === undefined) return h("p.quiet", "This model has no time mode. Name one when you start a fit.");
  const given = await tensor.pickers(tensor.others(time));
  const steps = input({
    type: "number",
    min: 1,
    max: 2000,
    required: true,
    value: Math.min(Math.ceil(tensor.size(time) / 4), 48),
  });
  const plot = panel(async (signal) => {
    const body = { steps: Number(steps.value), given: Object.fromEntries(given.chosen()) };
    const times = await tensor.labels(time);
    const past = times.length === tensor.size(time) ? times.slice(-PAST_STEPS) : [];
    const { results } = await tensor.post("forecast", { ...body, unknown: "error" }, signal);
    const observed = past.length ? await tensor.observedAlong(time, past, given.chosen(), signal) : [];
    const series = [
      { ...dots("observed", observed), showLine: true, borderWidth: 1, borderColor: COLOURS.trace },
      ...band("forecast", [...past.map(() => null), ...results]),
    ];
    const labels = [...past, ...results.map((result) => result.cell[time])];
    return [lineChart("The forecast", labels, series, time), h("pre", tensor.curl("forecast", body))];
  });
  const controls = form(plot.refresh, given.fields, field("Steps", steps), h("button.primary", "Forecast"));
  controls.onchange = () => plot.refresh();
  plot.refresh();
  return [controls, plot];
}
