// One mode's factor matrix: a map of its labels, beside the components themselves.

import { bars, labelledPoints, line, lineChart } from "../charts.js";
import { field, fill, form, h, panel, select, whole } from "../dom.js";

const MOST_BARS = 18;

export function factorsView(tensor) {
  const mode = select(tensor.modes);
  const rest = h("div.group");
  const plots = panel(async () => components(tensor, mode.value, await tensor.factors(mode.value), rest));
  mode.onchange = () => plots.refresh();
  plots.refresh();
  return [form(plots.refresh, field("Mode", mode), rest), plots];
}

function components(tensor, mode, rows, controls) {
  const choices = rows[0].values.map((_, n) => String(n + 1));
  const pair = [select(choices, "1"), select(choices, "2")];
  const isOrdered = mode === tensor.time || rows.every(({ label }) => /^-?\d[\d.:T -]*$/.test(label));
  const plots = panel(() => {
    const titles = pair.map((control) => `component ${control.value}`);
    const points = rows.map(({ label, values }) => ({
      label,
      x: values[pair[0].value - 1],
      y: values[pair[1].value - 1],
    }));
    const map = labelledPoints(`The labels of ${mode} by two components`, points, ...titles);
    return h("div.pair", map, isOrdered ? curves(points, mode, titles) : loadings(points, titles[0]));
  });
  fill(controls, field("Component", pair[0]), field("Against", pair[1])).onchange = () => plots.refresh();
  plots.refresh();
  const remarks = [
    "Components have unit length, and the strongest comes first.",
    tensor.model.members > 1 &&
      `These are from the best-fitting of the model's ${tensor.model.members} members.`,
    rows.length < tensor.size(mode) && `Only the first ${whole(rows.length)} labels are shown.`,
  ];
  return [plots, h("p.quiet", remarks.filter(Boolean).join(" "))];
}

function curves(points, mode, titles) {
  const lines = [...new Set(titles)].map((title, n) =>
    line(
      title,
      points.map((point) => (n ? point.y : point.x)),
      n,
    ),
  );
  return lineChart(
    `Components along ${mode}`,
    points.map((point) => point.label),
    lines,
    mode,
  );
}

function loadings(points, title) {
  const sorted = points.toSorted((a, b) => b.x - a.x);
  const ends =
    sorted.length > MOST_BARS ? sorted.toSpliced(MOST_BARS / 2, sorted.length - MOST_BARS) : sorted;
  const caption = ends === sorted ? title : `${title}: highest and lowest`;
  return bars(
    caption,
    ends.map((point) => point.label),
    ends.map((point) => point.x),
    caption,
  );
}
