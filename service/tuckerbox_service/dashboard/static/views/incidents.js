// Spikes, shifts and stuck runs, each shown in its series.

import { clipped, COLOURS, dots, line, lineChart } from "../charts.js";
import { h, number, panel, table } from "../dom.js";
import { around } from "./anomalies.js";

const LISTED = 50;

export async function incidentsView(tensor) {
  if (!tensor.time) return h("p.quiet", "Incidents need a model with a time mode.");
  const { items } = await tensor.get("incidents", [["limit", LISTED]]);
  if (!items.length) return h("p.verdict", "No series has an incident at a false discovery rate of 5%.");
  const context = panel((signal, item) => inSeries(tensor, item, signal));
  const columns = [
    ...tensor.others(tensor.time).map((mode) => [mode, (item) => item.cell[mode]]),
    ["Kind", (item) => item.kind],
    ["Start", (item) => clipped(String(item.start))],
    ["End", (item) => (item.ongoing ? "ongoing" : clipped(String(item.end)))],
    ["Value", (item) => item.value, number],
    ["Expected", (item) => item.expected, number],
    ["Score", (item) => item.score, number],
  ];
  const shown = table(columns, items, context.refresh);
  shown.querySelector("tbody tr").click();
  return [
    h("div.pair", shown, context),
    h("p.quiet", "The worst come first. Value and Expected are those where the series was furthest out."),
  ];
}

async function inSeries(tensor, { cell, start, end, peak, expected }, signal) {
  const labels = around(await tensor.labels(tensor.time), String(peak));
  const fixed = Object.entries(cell);
  const observed = await tensor.observedAlong(tensor.time, labels, fixed, signal);
  const [first, last] = [start, end].map((label) => labels.indexOf(String(label)));
  const during = observed.map((value, n) => (n >= first && (last < 0 || n <= last) ? value : null));
  const atPeak = labels.map((label) => (label === String(peak) ? expected : null));
  const title = fixed.map((pair) => pair.join(" ")).join(", ");
  const datasets = [
    dots("incident", during, COLOURS.alarm, 4),
    dots("expected", atPeak, COLOURS.model, 5),
    line("observed", observed, 5),
  ];
  return [h("h3", title), lineChart(title, labels, datasets, tensor.time)];
}
