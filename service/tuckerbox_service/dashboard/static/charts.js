// Line charts, bars and labelled points, on Chart.js.

import { h } from "./dom.js";
import { clipped, compact, number, shown } from "./words.js";

export const COLOURS = {
  model: "#0f766e",
  band: "#0f766e2e",
  observed: "#1c2b2d",
  trace: "#1c2b2d55",
  alarm: "#d9480f",
};
const PALETTE = ["#0f766e", "#d9480f", "#4263eb", "#ae3ec9", "#b08900", "#5c6d70"];
const OUTAGE_STEPS = 2;

export const colourOf = (n) => PALETTE[n] ?? `hsl(${(n * 137.5) % 360} 55% 45%)`;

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
  const farApart =
    ticks.length > 1 && ticks[1].value - ticks[0].value >= Math.max(1e7, Math.abs(value) / 100);
  return farApart && Math.abs(value) < 1e15 ? compact(value) : tick.call(this, value, place, ticks);
};

// Chart.js holds on to a chart until it is destroyed.
const placed = new Set();
new MutationObserver(() => {
  for (const each of Object.values(Chart.instances)) {
    if (each.canvas.isConnected) placed.add(each);
    else if (placed.delete(each)) each.destroy();
  }
}).observe(document.body, { childList: true, subtree: true });

const titled = (text) => ({ title: { display: Boolean(text), text } });

function chart(description, config) {
  const canvas = h("canvas", { role: "img", ariaLabel: description });
  return Object.assign(h("div.chart", canvas), { chart: new Chart(canvas, config) });
}

/**
 * An axis is {mode, labels, places, spacing}, and each dataset has a value for each of its labels.
 * Lines break where time has no labels, and between labels that have no order.
 */
export function lineChart(description, axis, datasets, yTitle) {
  const { places, spacing } = axis;
  const joins = (n) =>
    spacing === "numbers" || (spacing === "steps" && places[n] - places[n - 1] < OUTAGE_STEPS);
  const slots = places.flatMap((_, n) => (n === 0 || joins(n) ? [n] : [null, n]));
  const spread = (values) => slots.map((n) => values[n] ?? null);
  const data = {
    labels: slots.map((n, at) => places[n] ?? (places[slots[at - 1]] + places[slots[at + 1]]) / 2),
    names: spread(axis.labels),
    datasets: datasets.map((dataset) => ({ ...dataset, data: spread(dataset.data) })),
  };
  const tooltip = {
    filter: (item) => item.raw != null,
    callbacks: {
      title: ([item]) => item && shown(item.chart.data.names[item.dataIndex]),
      label: ({ chart: { scales }, dataset, raw }) =>
        `${dataset.tip ?? dataset.label}: ${number(raw, (scales.y.max - scales.y.min) / 10)}`,
    },
  };
  return chart(description, {
    type: "line",
    data,
    options: {
      interaction: { mode: "index", intersect: false },
      scales: { x: scaleOf(axis), y: titled(yTitle) },
      plugins: { tooltip, legend: { display: !yTitle } },
    },
    plugins: [{ id: "intervals", beforeDatasetsDraw: drawLoneIntervals }],
  });
}

/** Numbers get round ticks. Any other axis is marked with as many of its own labels as fit. */
function scaleOf({ mode, labels, places, spacing }) {
  const scale = { ...titled(mode), type: "linear", bounds: "data", grid: { display: false } };
  if (spacing === "numbers") {
    const rounding = places.every(Number.isInteger) && { precision: 0 };
    return { ...scale, ticks: { format: { useGrouping: false }, includeBounds: false, ...rounding } };
  }
  const names = new Map(places.map((place, n) => [place, clipped(labels[n])]));
  const [min, max] = [places[0] - 0.5, places.at(-1) + 0.5];
  const width = 30 + 7 * [...names.values()].reduce((most, name) => Math.max(most, name.length), 0);
  function afterBuildTicks(built) {
    const apart = ((max - min) * width) / Math.max(built.chart.width - 60, width);
    let free = spacing ? min + apart / 4 : min;
    built.ticks = [];
    for (const value of places) {
      if (value < free || (spacing && value > max - apart / 3)) continue;
      built.ticks.push({ value });
      free = value + apart;
    }
  }
  const ticks = { callback: (place) => names.get(place), maxRotation: 0, autoSkip: false };
  return { ...scale, min, max, afterBuildTicks, ticks };
}

const isLone = (data, n) => data[n] != null && data[n - 1] == null && data[n + 1] == null;

/** A band needs two points, so an interval without neighbours is drawn as a bar. */
function drawLoneIntervals({ ctx, data, scales: { x, y } }) {
  const [upper, lower] = ["upper", "lower"].map((end) => data.datasets.find(({ tip }) => tip === end)?.data);
  ctx.fillStyle = COLOURS.band;
  upper?.forEach((_, n) => {
    const [top, bottom] = [upper[n], lower[n]].map((value) => y.getPixelForValue(value));
    if (isLone(upper, n)) ctx.fillRect(x.getPixelForValue(data.labels[n]) - 4, top, 8, bottom - top);
  });
}

export const objectiveChart = (sweeps, objective) =>
  lineChart(
    "The objective by sweep",
    { mode: "sweep", labels: sweeps, places: sweeps, spacing: "numbers" },
    [line("objective", objective)],
    "objective",
  );

export function line(label, data, colour = COLOURS.model) {
  const pointRadius = ({ dataset, dataIndex }) => (isLone(dataset.data, dataIndex) ? 3 : 0);
  return { label, data, borderColor: colour, backgroundColor: colour, borderWidth: 2, pointRadius };
}

export function dots(label, data, colour = COLOURS.observed, pointRadius = 2.2) {
  return { label, data, clip: false, showLine: false, backgroundColor: colour, borderWidth: 0, pointRadius };
}

/** Observed values: dots on a faint line. */
export const trace = (label, data) => ({
  ...dots(label, data),
  showLine: true,
  borderWidth: 1,
  borderColor: COLOURS.trace,
});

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

/** Each dataset has a value for each label. */
export function bars(description, labels, datasets) {
  const y = {
    grid: { display: false },
    ticks: { autoSkip: false, callback: (place) => clipped(labels[place]) },
  };
  return chart(description, {
    type: "bar",
    data: { labels, datasets },
    options: { indexAxis: "y", scales: { y } },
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
