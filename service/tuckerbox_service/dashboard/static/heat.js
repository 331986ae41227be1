// Heat maps, which the mouse and the arrow keys read.

import { fill, h } from "./dom.js";
import { clipped, number, shown, whole } from "./words.js";

const RAMP = [
  [253, 243, 200],
  [163, 217, 165],
  [47, 160, 160],
  [35, 95, 150],
  [35, 40, 100],
];
const [LEFT, BOTTOM, MOST_HEIGHT, ROW_HEIGHT] = [96, 22, 400, 36];
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** Maps of so few rows lie one above the other, at the page's width. */
export const isFlat = (rows) => rows <= 6;

/** The labels of the mode `by` have units of their own, so each gets its own range of colours. */
export function heatMaps(cells, rows, columns, by) {
  const groups = Map.groupBy(cells, (cell) => (by === null ? null : cell[by]));
  const ranges = new Map([...groups].map(([label, own]) => [label, range(own.map((cell) => cell.value))]));
  const rangeOf = (cell) => ranges.get(by === null ? null : cell[by]);
  const written = (value, [low, high]) => number(value, isVast([low, high]) ? 0 : (high - low) / 10);
  const [rowAt, columnAt] = [rows, columns].map(
    ({ labels }) => new Map(labels.map((label, n) => [label, n])),
  );
  const grid = rows.labels.map(() => []);
  for (const cell of cells) {
    const paint = colour(share(cell.value, rangeOf(cell)));
    grid[rowAt.get(String(cell[rows.mode]))][columnAt.get(String(cell[columns.mode]))] = { cell, paint };
  }
  const readout = h("output", "Point at a cell, or use the arrow keys, to read it.");
  function tell(cell) {
    const place = [rows, columns].map(({ mode }) => shown(cell[mode])).join(", ");
    fill(
      readout,
      `${place}: ${written(cell.value, rangeOf(cell))} (${cell.observed ? "observed" : "filled in"})`,
    );
  }
  const flat = isFlat(rows.labels.length);
  const width = Math.min(flat ? 980 : 480, innerWidth - 70);
  const map = (title, shows) =>
    h("div", h("h3", title), heatMap(title, grid, rows, columns, width, shows, tell));
  const [low, high] =
    by === null
      ? ranges.get(null).map((end, _, ends) => written(end, ends))
      : ["low", `high, within each ${by}`];
  const remark = by === null ? " (logarithmic)" : " (logarithmic where they span over a thousandfold)";
  const ramp = h("span.ramp");
  ramp.style.background = `linear-gradient(to right, ${RAMP.map((stop) => `rgb(${stop})`)})`;
  const observed = cells.filter((cell) => cell.observed).length;
  return [
    h(
      flat ? "div.stack" : "div.pair",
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

/** Each label's [start, end] in pixels. Steps of time that have no label stay blank, up to the length of the rest. */
function spans({ places, spacing }, start, length) {
  const stride = (n) => (spacing === "steps" ? Math.min(places[n] - places[n - 1], places.length) : 1);
  let passed = 0;
  const starts = places.map((_, n) => (n ? (passed += stride(n)) : 0));
  const pixel = (steps) => Math.round(2 * (start + (steps * length) / (passed + 1))) / 2;
  return starts.map((steps) => [pixel(steps), pixel(steps + 1)]);
}

function heatMap(title, grid, rows, columns, width, shows, tell) {
  const height = Math.min(rows.labels.length * ROW_HEIGHT + BOTTOM, MOST_HEIGHT);
  const [ys, xs] = [spans(rows, 0, height - BOTTOM), spans(columns, LEFT, width - LEFT)];
  const box = (row, column) => [
    xs[column][0],
    ys[row][0],
    xs[column][1] - xs[column][0],
    ys[row][1] - ys[row][0],
  ];
  const canvas = h("canvas.heat", {
    width: 2 * width,
    height: 2 * height,
    role: "img",
    ariaLabel: title,
    tabIndex: 0,
  });
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  grid.forEach((line, row) =>
    line.forEach(({ cell, paint }, column) => {
      pen.fillStyle = shows(cell) ? paint : "#eceff0";
      pen.fillRect(...box(row, column));
    }),
  );
  writeAxes(pen, rows.labels, columns.labels, ys, xs);
  const picture = pen.getImageData(0, 0, canvas.width, canvas.height);
  let at = [0, 0];

  function visit(row, column) {
    if (!grid[row]?.[column]) return;
    at = [row, column];
    pen.putImageData(picture, 0, 0);
    Object.assign(pen, { strokeStyle: "#d9480f", lineWidth: 2 }).strokeRect(...box(row, column));
    tell(grid[row][column].cell);
  }

  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const within = (all, offset) => all.findIndex(([start, end]) => start <= offset && offset < end);
    const zoom = width / canvas.clientWidth;
    visit(within(ys, offsetY * zoom), within(xs, offsetX * zoom));
  };
  canvas.onfocus = () => visit(...at);
  canvas.onblur = canvas.onpointerleave = () => pen.putImageData(picture, 0, 0);
  canvas.onkeydown = (event) => {
    if (!Object.hasOwn(MOVES, event.key)) return;
    event.preventDefault();
    visit(...MOVES[event.key].map((move, n) => at[n] + move));
  };
  return canvas;
}

function writeAxes(pen, rows, columns, ys, xs) {
  Object.assign(pen, {
    font: `11px ${Chart.defaults.font.family}`,
    fillStyle: "#5c6d70",
    textBaseline: "middle",
    textAlign: "right",
  });
  let free = 0;
  rows.forEach((label, n) => {
    const middle = Math.max((ys[n][0] + ys[n][1]) / 2, 6);
    if (middle < free) return;
    pen.fillText(clipped(label, 16), LEFT - 6, middle, LEFT - 8);
    free = middle + 13;
  });
  pen.textAlign = "left";
  free = 0;
  columns.forEach((label, n) => {
    const text = clipped(label);
    const length = pen.measureText(text).width;
    const start = xs[n][0] + Math.max((xs[n][1] - xs[n][0] - length) / 2, 0);
    if (start < free || start + length > xs.at(-1)[1]) return;
    pen.fillText(text, start, ys.at(-1)[1] + BOTTOM / 2);
    free = start + length + 24;
  });
}
