// One mode's factor matrix: as a map of its labels, and as curves along them.

import { labelledPoints, line, lineChart } from "../charts.js";
import { field, form, h, panel, select, whole } from "../dom.js";

export function factorsView(tensor) {
  const mode = select(tensor.modes);
  const plots = panel(async () => components(tensor, mode.value, await tensor.factors(mode.value)));
  mode.onchange = () => plots.refresh();
  plots.refresh();
  return [form(plots.refresh, field("Mode", mode)), plots];
}

function components(tensor, mode, rows) {
  const choices = rows[0].values.map((_, n) => String(n + 1));
  const pair = [select(choices, "1"), select(choices, "2")];
  const plots = panel(() => {
    const [x, y] = pair.map((control) => rows.map((row) => row.values[control.value - 1]));
    const [xTitle, yTitle] = pair.map((control) => `component ${control.value}`);
    const points = rows.map(({ label }, n) => ({ label, x: x[n], y: y[n] }));
    const curves = xTitle === yTitle ? [line(xTitle, x)] : [line(xTitle, x), line(yTitle, y, 1)];
    return h(
      "div.pair",
      labelledPoints(`The labels of ${mode} by two components`, points, xTitle, yTitle),
      lineChart(`Components along ${mode}`, rows.map((row) => row.label), curves, mode),
    );
  });
  plots.refresh();
  const remarks = [
    "Components have unit length, and the strongest comes first.",
    tensor.model.members > 1 && `These are of the best-fitting of ${tensor.model.members} members.`,
    rows.length < tensor.size(mode) && `Only the first ${whole(rows.length)} labels are shown.`,
  ];
  const controls = h("div.controls", { onchange: () => plots.refresh() }, field("Component", pair[0]), field("Against", pair[1]));
  return [plots, controls, h("p.quiet", remarks.filter(Boolean).join(" "))];
}
