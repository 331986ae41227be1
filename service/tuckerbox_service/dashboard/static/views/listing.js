// A list of findings under a chart of the chosen one.

import { recall, remember } from "../address.js";
import { panel } from "../dom.js";
import { choosable, table } from "../table.js";
import { shown } from "../words.js";

export const LISTED = 50;

export const seriesTitle = (pairs) => pairs.map(([mode, label]) => `${mode} ${shown(label)}`).join(", ");

/** `draw(item, signal)` makes the chart. */
export function listing(columns, items, draw) {
  const chart = panel((signal, item) => draw(item, signal));
  const recalled = Number(recall("row")) - 1;
  const first = items[recalled] ? recalled : 0;
  const rows = choosable(table(columns, items), first, (n) => {
    remember("row", String(n + 1));
    chart.refresh(items[n]);
  });
  chart.classList.add("low");
  chart.refresh(items[first]);
  return [chart, rows];
}
