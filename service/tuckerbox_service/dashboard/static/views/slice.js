// Two modes as a heat map: what was observed, beside the same with its gaps filled.

import { clipped } from "../charts.js";
import { field, fill, form, h, number, panel, select, whole } from "../dom.js";

const MOST = { rows: 60, columns: 200 };
const RAMP = [
  [253, 243, 200],
  [163, 217, 165],
  [47, 160, 160],
  [35, 95, 150],
  [35, 40, 100],
];
const SIZE = { width: Math.min(540, innerWidth - 70), height: 400, left: 96, bottom: 22 };

export function sliceView(tensor) {
  const [columns, rows] = tensor.axes.slice(0, 2).map((mode) => select(tensor.modes, mode));
  const body = panel(() => {
    if (rows.value === columns.value) throw new Error("Choose two different modes.");
    return slicer(tensor, rows.value, columns.value, rest);
  });
  const rest = h("div.group");
  rows.onchange = columns.onchange = () => body.refresh();
  body.refresh();
  return [form(() => {}, field("Rows", rows), field("Columns", columns), rest), body];
}

/** Fills `controls` with what these two modes leave to choose. */
async function slicer(tensor, rowMode, columnMode, controls) {
  const fixed = await tensor.pickers(tensor.others(rowMode, columnMode));
  const axes = [
    pager(rowMode, await tensor.labels(rowMode), MOST.rows),
    pager(columnMode, await tensor.labels(columnMode), MOST.columns),
  ];
  const maps = panel(async (signal) => {
    const [rows, columns] = axes.map((axis) => ({ mode: axis.mode, labels: axis.labels() }));
    const windows = [rows, columns].flatMap(({ mode, labels }) => tensor.only(mode, labels));
    const cells = await tensor.completed([...fixed.chosen(), ...windows], signal);
    return heatMaps(cells, rows, columns, [rowMode, columnMode].includes(tensor.by) ? tensor.by : null);
  });
  fill(
    controls,
    fixed.fields,
    axes.map((axis) => axis.field),
  ).onchange = () => maps.refresh();
  maps.refresh();
  return maps;
}

function pager(mode, labels, length) {
  const starts = Array.from({ length: Math.ceil(labels.length / length) }, (_, n) => n * length);
  const control = select(starts.map((start) => [start, labels[start]]));
  return {
    mode,
    field: starts.length > 1 && field(`${mode} from`, control),
    labels: () => labels.slice(Number(control.value), Number(control.value) + length),
  };
}

/** The labels of the mode `by` have units of their own, so each gets its own range of colours. */
function heatMaps(cells, rows, columns, by) {
  const groups = Map.groupBy(cells, (cell) => (by === null ? null : cell[by]));
  const ranges = new Map([...groups].map(([label, own]) => [label, range(own.map((cell) => cell.value))]));
  const [rowAt, columnAt] = [rows, columns].map(
    ({ labels }) => new Map(labels.map((label, n) => [label, n])),
  );
  const grid = rows.labels.map(() => []);
  for (const cell of cells) {
    const paint = colour(share(cell.value, ranges.get(by === null ? null : cell[by])));
    grid[rowAt.get(String(cell[rows.mode]))][columnAt.get(String(cell[columns.mode]))] = { cell, paint };
  }
  const readout = h("output", "Point at a cell to read it.");
  const tell = ({ [rows.mode]: row, [columns.mode]: column, value, observed }) =>
    fill(readout, `${row}, ${column}: ${number(value)} (${observed ? "observed" : "filled in"})`);
  const map = (title, shows) => h("div", h("h3", title), heatMap(title, grid, rows, columns, shows, tell));
  const [low, high] = by === null ? ranges.get(null).map(number) : ["low", `high, within each ${by}`];
  const remark = by === null ? " (logarithmic)" : " (logarithmic where they span over a thousandfold)";
  const ramp = h("span.ramp");
  ramp.style.background = `linear-gradient(to right, ${RAMP.map((stop) => `rgb(${stop})`)})`;
  const observed = cells.filter((cell) => cell.observed).length;
  return [
    h(
      "div.pair",
      map(`Observed: ${whole(observed)} of ${whole(cells.length)} cells`, (cell) => cell.observed),
      map("Completed", () => true),
    ),
    h("div.legend", low, ramp, high, [...ranges.values()].some(isVast) && remark, readout),
  ];
}

/** Without the outermost hundredths, so that one outlier does not wash out the rest. */
function range(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const margin = Math.floor(sorted.length / 100);
  const trimmed = [sorted[margin], sorted.at(-1 - margin)];
  return trimmed[0] < trimmed[1] ? trimmed : [sorted[0], sorted.at(-1)];
}

/** On a linear scale, all but the largest of such values would have one colour. */
const isVast = ([low, high]) => low > 0 && high > 1000 * low;

function share(value, [low, high]) {
  if (isVast([low, high])) return Math.log(Math.max(value, low) / low) / Math.log(high / low);
  return high > low ? (value - low) / (high - low) : 0.5;
}

function colour(fraction) {
  const place = Math.min(Math.max(fraction, 0), 1) * (RAMP.length - 1);
  const step = Math.min(Math.floor(place), RAMP.length - 2);
  return `rgb(${RAMP[step].map((part, n) => Math.round(part + (place - step) * (RAMP[step + 1][n] - part)))})`;
}

function heatMap(title, grid, rows, columns, shows, tell) {
  const { width, height, left, bottom } = SIZE;
  const canvas = h("canvas.heat", { width: 2 * width, height: 2 * height, role: "img", ariaLabel: title });
  const [across, down] = [(width - left) / columns.labels.length, (height - bottom) / rows.labels.length];
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  const [x, y] = [
    (column) => Math.round(2 * (left + column * across)) / 2,
    (row) => Math.round(2 * row * down) / 2,
  ];
  grid.forEach((line, row) =>
    line.forEach(({ cell, paint }, column) => {
      pen.fillStyle = shows(cell) ? paint : "#eceff0";
      pen.fillRect(x(column), y(row), x(column + 1) - x(column), y(row + 1) - y(row));
    }),
  );
  writeAxes(pen, rows.labels, columns.labels, across, down);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const zoom = width / canvas.clientWidth;
    const spot = grid[Math.floor((offsetY * zoom) / down)]?.[Math.floor((offsetX * zoom - left) / across)];
    if (spot) tell(spot.cell);
  };
  return canvas;
}

function writeAxes(pen, rows, columns, across, down) {
  const { width, height, left, bottom } = SIZE;
  Object.assign(pen, {
    font: `11px ${Chart.defaults.font.family}`,
    fillStyle: "#5c6d70",
    textBaseline: "middle",
    textAlign: "right",
  });
  const every = Math.ceil(13 / down);
  rows.forEach((label, n) => {
    if (n % every === 0) pen.fillText(clipped(label, 16), left - 6, Math.max((n + 0.5) * down, 6), left - 8);
  });
  pen.textAlign = "left";
  let free = 0;
  columns.forEach((label, n) => {
    const text = clipped(label);
    const length = pen.measureText(text).width;
    const start = left + n * across + Math.max((across - length) / 2, 0);
    if (start < free || start + length > width) return;
    pen.fillText(text, start, height - bottom / 2);
    free = start + length + 12;
  });
}
