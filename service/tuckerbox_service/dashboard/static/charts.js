// Line charts and labelled points, on Chart.js.

import { compact, h, number } from "./dom.js";

export const COLOURS = {
  model: "#0f766e",
  band: "#0f766e26",
  observed: "#1c2b2d",
  trace: "#1c2b2d55",
  alarm: "#d9480f",
};
const PALETTE = ["#0f766e", "#d9480f", "#4263eb", "#ae3ec9", "#b08900", "#5c6d70"];

Object.assign(Chart.defaults, {
  animation: false,
  maintainAspectRatio: false,
  color: "#5c6d70",
  borderColor: "#e9eeee",
});
Chart.defaults.font.family = getComputedStyle(document.documentElement).fontFamily;
Object.assign(Chart.defaults.plugins.legend.labels, {
  usePointStyle: true,
  boxHeight: 7,
  filter: (item) => item.text,
});

const tick = Chart.defaults.scales.linear.ticks.callback;
Chart.defaults.scales.linear.ticks.callback = function (value, place, ticks) {
  const farApart = ticks.length > 1 && ticks[1].value - ticks[0].value >= Math.max(1e7, Math.abs(value) / 100);
  return farApart && Math.abs(value) < 1e15 ? compact(value) : tick.call(this, value, place, ticks);
};

// Chart.js holds on to a chart until it is destroyed.
const shown = new Set();
new MutationObserver(() => {
  for (const each of Object.values(Chart.instances)) {
    if (each.canvas.isConnected) shown.add(each);
    else if (shown.delete(each)) each.destroy();
  }
}).observe(document.body, { childList: true, subtree: true });

const titled = (text) => ({ title: { display: Boolean(text), text } });

/** A label for an axis: a time without its zero seconds, and long text cut short. */
export function clipped(label, length = 22) {
  const text = label.replace(/^(\d{4}-\d\d-\d\d)T(\d\d:\d\d):00/, "$1 $2");
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

function chart(description, config) {
  const canvas = h("canvas", { role: "img", ariaLabel: description });
  return Object.assign(h("div.chart", canvas), { chart: new Chart(canvas, config) });
}

export function lineChart(description, labels, datasets, xTitle, yTitle) {
  function callback(place) {
    return clipped(this.getLabelForValue(place));
  }
  const x = {
    ...titled(xTitle),
    grid: { display: false },
    ticks: { callback, maxRotation: 0, autoSkipPadding: 36 },
  };
  const tooltip = {
    filter: (item) => item.raw != null,
    callbacks: { label: ({ dataset, raw }) => `${dataset.tip ?? dataset.label}: ${number(raw)}` },
  };
  return chart(description, {
    type: "line",
    data: { labels: labels.map(String), datasets },
    options: {
      interaction: { mode: "index", intersect: false },
      scales: { x, y: titled(yTitle) },
      plugins: { tooltip, legend: { display: !yTitle } },
    },
  });
}

export const objectiveChart = (sweeps, objective) =>
  lineChart("The objective by sweep", sweeps, [line("objective", objective)], "sweep", "objective");

export function line(label, data, colour = 0) {
  const paint = PALETTE[colour % PALETTE.length];
  return {
    label,
    data,
    borderColor: paint,
    backgroundColor: paint,
    borderWidth: 2,
    pointRadius: data.length > 1 ? 0 : 3,
  };
}

export function dots(label, data, colour = COLOURS.observed, pointRadius = 2.2) {
  return { label, data, showLine: false, backgroundColor: colour, borderWidth: 0, pointRadius };
}

/** The mean and interval of answers from `impute` or `forecast`. A null among them is a gap. */
export function band(label, answers) {
  const column = (name) => answers.map((answer) => answer?.[name] ?? null);
  const edge = { borderWidth: 0, pointRadius: 0, backgroundColor: COLOURS.band };
  return [
    line(label, column("mean")),
    { ...edge, label: "90% interval", tip: "upper", data: column("upper"), fill: "+1" },
    { ...edge, label: "", tip: "lower", data: column("lower") },
  ];
}

export function bars(description, labels, values, title) {
  const backgroundColor = values.map((value) => PALETTE[value < 0 ? 1 : 0]);
  const y = {
    grid: { display: false },
    ticks: { autoSkip: false, callback: (place) => clipped(labels[place]) },
  };
  return chart(description, {
    type: "bar",
    data: { labels, datasets: [{ data: values, backgroundColor }] },
    options: { indexAxis: "y", scales: { x: titled(title), y }, plugins: { legend: { display: false } } },
  });
}

/** Points {x, y, label}. The outermost get their labels first, and none is written over another. */
export function labelledPoints(description, points, xTitle, yTitle) {
  const tooltip = { callbacks: { label: ({ raw }) => `${raw.label} (${number(raw.x)}, ${number(raw.y)})` } };
  const scales = { x: { ...titled(xTitle), grace: "6%" }, y: { ...titled(yTitle), grace: "6%" } };
  return chart(description, {
    type: "scatter",
    data: { datasets: [dots("", points, `${COLOURS.model}b0`, points.length > 500 ? 2 : 4)] },
    options: { scales, plugins: { tooltip, legend: { display: false } } },
    plugins: [{ id: "labels", afterDatasetsDraw: (drawn) => writeLabels(drawn, points) }],
  });
}

function writeLabels(drawn, points) {
  const { ctx, width } = drawn;
  const spots = drawn.getDatasetMeta(0).data.map(({ x, y }, n) => ({ x, y, text: clipped(points[n].label) }));
  const [middleX, middleY] = ["x", "y"].map(
    (axis) => spots.reduce((sum, spot) => sum + spot[axis], 0) / spots.length,
  );
  const distance = ({ x, y }) => Math.hypot(x - middleX, y - middleY);
  const written = [];
  ctx.save();
  Object.assign(ctx, {
    font: `11px ${Chart.defaults.font.family}`,
    fillStyle: COLOURS.observed,
    textAlign: "left",
    textBaseline: "middle",
  });
  for (const { x, y, text } of spots.sort((a, b) => distance(b) - distance(a)).slice(0, 80)) {
    const length = ctx.measureText(text).width;
    const left = x + 7 + length > width ? x - 7 - length : x + 7;
    if (written.some((box) => Math.abs(box.y - y) < 12 && left < box.right && box.left < left + length))
      continue;
    written.push({ y, left, right: left + length });
    ctx.fillText(text, left, y);
  }
  ctx.restore();
}
