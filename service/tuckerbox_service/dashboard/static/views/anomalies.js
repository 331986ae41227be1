// The cells or labels that fit worst, each shown among its neighbours.

import { choice, remember } from "../address.js";
import { band, COLOURS, dots, lineChart } from "../charts.js";
import { asking, h, panel, select } from "../dom.js";
import { figure } from "../table.js";
import { LISTED, listing, seriesTitle } from "./listing.js";

const NEIGHBOURS = 120;
const FDR = 0.05;
const SCORE = figure("Score", (item) => item.score);

export async function anomaliesView(tensor) {
  const ranked = select([["", "cells"], ...tensor.modes.map((mode) => [mode, `labels of ${mode}`])]);
  const along = select(tensor.modes, (await tensor.axes())[0]);
  const answer = panel(async (signal) => {
    const mode = ranked.value;
    const query = { limit: LISTED, ...(mode && { mode }) };
    const { items } = await tensor.get("anomalies", query, signal);
    if (items.length === 0) return h("p.verdict", "There is nothing to list.");
    const found = !mode && (await tensor.get("anomalies", { ...query, fdr: FDR }, signal));
    const draw = (item, own) => {
      const worst = mode ? item.cells[0] : item;
      return worst && inContext(tensor, worst, along.value, own);
    };
    return [
      found && h("p.verdict", verdict(found.items.length)),
      listing(mode ? labelColumns(mode) : cellColumns(tensor), items, draw),
    ];
  });
  ranked.onchange = () => remember("row", null);
  return [
    asking(answer, choice("List", ranked, "mode"), choice("Show along", along, "along")),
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

const labelColumns = (mode) => [[mode, (item) => item.label], ["Reason", (item) => item.reason], SCORE];

function cellColumns(tensor) {
  const width = (item) => item.upper - item.lower;
  return [
    ...tensor.modes.map((mode) => [mode, (item) => item.cell[mode]]),
    figure("Value", (item) => item.value, width),
    figure("Expected", (item) => item.expected, width),
    SCORE,
  ];
}

async function inContext(tensor, chosen, mode, signal) {
  const { cell, value } = chosen;
  const own = String(cell[mode]);
  const axis = await tensor.around(mode, own, NEIGHBOURS, signal);
  const fixed = tensor.others(mode).map((other) => [other, cell[other]]);
  const [observed, { results }, leftOut] = await Promise.all([
    tensor.observedAlong(axis, fixed, signal),
    tensor.post("impute", { cells: axis.labels.map((label) => ({ ...cell, [mode]: label })) }, signal),
    tensor.leftOutAlong(axis, fixed, signal),
  ]);
  // The fit has followed an observed cell, so it is drawn as the list has it: predicted without itself.
  const model = axis.labels.map((label, n) => {
    const item = label === own ? chosen : leftOut.get(label);
    return item ? { ...item, mean: item.expected } : results[n];
  });
  const marked = dots(
    "this cell",
    axis.labels.map((label) => (label === own ? value : null)),
    COLOURS.alarm,
    6,
  );
  const title = seriesTitle(fixed);
  return [
    h("h3", title),
    lineChart(`${title}, along ${mode}`, axis, [
      marked,
      dots("observed", observed),
      ...band("expected", model),
    ]),
  ];
}
