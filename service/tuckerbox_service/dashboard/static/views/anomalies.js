// The cells or labels that fit worst, each shown among its neighbours.

import { band, COLOURS, dots, lineChart } from "../charts.js";
import { field, form, h, number, panel, select, table } from "../dom.js";

const LISTED = 50;
const NEIGHBOURS = 120;
const FDR = 0.05;

export function anomaliesView(tensor) {
  const ranked = select([["", "cells"], ...tensor.modes.map((mode) => [mode, `labels of ${mode}`])]);
  const along = select(tensor.modes, tensor.axes[0]);
  let chosen;
  const context = panel((signal) => (chosen ? inContext(tensor, chosen, along.value, signal) : null));
  const list = panel(async (signal) => {
    const query = [["limit", LISTED], ...(ranked.value ? [["mode", ranked.value]] : [])];
    const { items } = await tensor.get("anomalies", query, signal);
    const found = !ranked.value && (await tensor.get("anomalies", [...query, ["fdr", FDR]], signal));
    const choose = (item) => {
      chosen = ranked.value ? item.cells[0] : item;
      context.refresh();
    };
    const shown = table(ranked.value ? labelColumns(ranked.value) : cellColumns(tensor), items, choose);
    shown.querySelector("tbody tr")?.click();
    return [found && h("p.verdict", verdict(found.items.length)), shown];
  });
  ranked.onchange = () => list.refresh();
  along.onchange = () => context.refresh();
  list.refresh();
  return [
    form(list.refresh, field("List", ranked), field("Show along", along)),
    h("div.pair", list, context),
    h(
      "p.quiet",
      "A score of 3 means that chance gives a value this far out once in a thousand times. Choose a row to see it in its context.",
    ),
  ];
}

/** Every model has worst cells, also where nothing is wrong. */
function verdict(count) {
  const rate = `at a false discovery rate of ${100 * FDR}%`;
  if (count === 0) return `No cell is an anomaly ${rate}. These merely fit worst.`;
  if (count === LISTED) return `All of these are anomalies ${rate}, and there may be more.`;
  return `The first ${count === 1 ? "is an anomaly" : `${count} are anomalies`} ${rate}.`;
}

const figure = (title, name) => [title, (item) => item[name], number];
const labelColumns = (mode) => [
  [mode, (item) => item.label],
  ["Reason", (item) => item.reason],
  figure("Score", "score"),
];

function cellColumns(tensor) {
  const labels = tensor.modes.map((mode) => [mode, (item) => item.cell[mode]]);
  return [...labels, figure("Value", "value"), figure("Expected", "expected"), figure("Score", "score")];
}

async function inContext(tensor, chosen, mode, signal) {
  const { cell, value } = chosen;
  const own = String(cell[mode]);
  const labels = around(await tensor.labels(mode), own);
  const fixed = tensor.others(mode).map((other) => [other, cell[other]]);
  const [observed, { results }, leftOut] = await Promise.all([
    tensor.observedAlong(mode, labels, fixed, signal),
    tensor.post("impute", { cells: labels.map((label) => ({ ...cell, [mode]: label })) }, signal),
    tensor.leftOutAlong(mode, labels, fixed, signal),
  ]);
  // The fit has followed an observed cell, so it is drawn as the list has it: predicted without itself.
  const model = labels.map((label, n) => {
    const item = label === own ? chosen : leftOut.get(label);
    return item ? { ...item, mean: item.expected } : results[n];
  });
  const marked = dots(
    "this cell",
    labels.map((label) => (label === own ? value : null)),
    COLOURS.alarm,
    6,
  );
  const title = fixed.map((pair) => pair.join(" ")).join(", ");
  return [
    h("h3", title),
    lineChart(
      `${title}, along ${mode}`,
      labels,
      [marked, dots("observed", observed), ...band("expected", model)],
      mode,
    ),
  ];
}

/** In a very large mode, the label may lie past those that were read. */
export function around(labels, own) {
  const place = labels.indexOf(own);
  if (place < 0) return [...labels.slice(0, NEIGHBOURS - 1), own];
  const start = Math.max(Math.min(place - NEIGHBOURS / 2, labels.length - NEIGHBOURS), 0);
  return labels.slice(start, start + NEIGHBOURS);
}
