// Spikes, shifts and stuck runs, each shown in its series.

import { choice, remember } from "../address.js";
import { COLOURS, dots, lineChart, trace } from "../charts.js";
import { asking, h, input, panel } from "../dom.js";
import { labelPickers } from "../pickers.js";
import { figure } from "../table.js";
import { counted } from "../words.js";
import { LISTED, listing, seriesTitle } from "./listing.js";

const NEIGHBOURS = 120;

export async function incidentsView(tensor) {
  const { time } = tensor;
  if (!time) return h("p.quiet", "Incidents need a model with a time mode. Name one when you start a fit.");
  const series = await labelPickers(tensor, tensor.others(time), { blank: "any", filled: [] });
  const since = input({ placeholder: "the start" });
  const apart = (item) => item.value - item.expected;
  const columns = [
    ...tensor.others(time).map((mode) => [mode, (item) => item.cell[mode]]),
    ["Kind", (item) => item.kind],
    ["Start", (item) => item.start],
    ["End", (item) => (item.ongoing ? "ongoing" : item.end)],
    figure("Value", (item) => item.value, apart),
    figure("Expected", (item) => item.expected, apart),
    figure("Score", (item) => item.score),
  ];
  const answer = panel(async (signal) => {
    const filters = series.chosen().map(([mode, label]) => [`where.${mode}`, label]);
    const query = [["limit", LISTED], ...filters, ...(since.value ? [["since", since.value]] : [])];
    const { items } = await tensor.get("incidents", query, signal);
    if (!items.length) return h("p.verdict", "No incident was found at a false discovery rate of 5%.");
    const found =
      items.length === LISTED
        ? `The ${LISTED} worst incidents.`
        : `${counted(items.length, "incident")}, worst first.`;
    return [
      listing(columns, items, (item, own) => inSeries(tensor, item, own)),
      h("p.quiet", `${found} Value and Expected are those where the series was furthest out.`),
    ];
  });
  const [controls] = asking(answer, series.fields, choice("Since", since, "since"));
  controls.addEventListener("change", () => remember("row", null));
  return [controls, answer];
}

async function inSeries(tensor, { cell, start, end, peak, expected }, signal) {
  const axis = await tensor.around(tensor.time, peak, NEIGHBOURS, signal);
  const fixed = Object.entries(cell);
  const observed = await tensor.observedAlong(axis, fixed, signal);
  const [first, last] = [start, end].map((label) => axis.labels.indexOf(String(label)));
  const during = observed.map((value, n) => (n >= first && (last < 0 || n <= last) ? value : null));
  const atPeak = axis.labels.map((label) => (label === String(peak) ? expected : null));
  const datasets = [
    dots("incident", during, COLOURS.alarm, 4),
    dots("expected", atPeak, COLOURS.model, 5),
    trace("observed", observed),
  ];
  const title = seriesTitle(fixed);
  return [h("h3", title), lineChart(title, axis, datasets)];
}
