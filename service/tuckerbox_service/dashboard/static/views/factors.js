// One mode's factor matrix: any of its components together, beside a map of its labels.

import { choice, recall, remember } from "../address.js";
import { bars, colourOf, labelledPoints, line, lineChart } from "../charts.js";
import { asking, button, h, input, panel, select } from "../dom.js";
import { MOST_LABELS } from "../tensor.js";
import { whole } from "../words.js";

const MOST_BARS = 16;
const AT_FIRST = 4;

export async function factorsView(tensor) {
  const mode = select(tensor.modes, tensor.roles?.item ?? (await tensor.axes())[0]);
  const plots = panel(async (signal) => {
    const [axis, rows] = await Promise.all([
      tensor.labels(mode.value, { limit: MOST_LABELS }, signal),
      tensor.factors(mode.value, signal),
    ]);
    const remarks = [
      "A component is a pattern that the model found. Each has unit length, and the strongest comes first.",
      tensor.model.members > 1 &&
        `These are from the best-fitting of the model's ${tensor.model.members} members.`,
      rows.length < axis.size && `Only the first ${whole(rows.length)} labels are shown.`,
    ];
    return [components(axis, rows), h("p.quiet", remarks.filter(Boolean).join(" "))];
  });
  return asking(plots, choice("Mode", mode, "mode"));
}

const titleOf = (component) => `component ${component + 1}`;

function components(axis, rows) {
  const recalled = recall("components")
    ?.split(",")
    .map((text) => text - 1);
  const boxes = rows[0].map((_, n) =>
    input({ type: "checkbox", ariaLabel: titleOf(n), checked: recalled?.includes(n) ?? n < AT_FIRST }),
  );
  const chosen = () => boxes.flatMap((box, n) => (box.checked ? [n] : []));
  const plots = panel(() => {
    if (chosen().length === 0) return h("p.quiet", "Choose a component.");
    const [area, draw] = axis.spacing ? ["div.stack", curves] : ["div.pair", loadings];
    return h(area, draw(axis, rows, chosen()), map(axis, rows, chosen()));
  });
  function changed() {
    remember(
      "components",
      chosen()
        .map((n) => n + 1)
        .join(","),
    );
    plots.refresh();
  }
  function setAll(checked) {
    for (const box of boxes) box.checked = checked;
    changed();
  }
  plots.refresh();
  const chips = h(
    "div.chips",
    { onchange: changed },
    h("span.quiet", "Components"),
    boxes.map((box, n) => h("label.chip", box, String(n + 1))),
    button("all", () => setAll(true), "link"),
    button("none", () => setAll(false), "link"),
  );
  return [chips, plots];
}

function curves(axis, rows, chosen) {
  const lines = chosen.map((n) =>
    line(
      titleOf(n),
      rows.map((row) => row[n]),
      colourOf(n),
    ),
  );
  return lineChart(`Components along ${axis.mode}`, axis, lines);
}

/** The labels that weigh most in any of these components. */
function loadings({ mode, labels }, rows, chosen) {
  const weight = (place) => Math.max(...chosen.map((n) => Math.abs(rows[place][n])));
  const heaviest = [...rows.keys()].sort((a, b) => weight(b) - weight(a)).slice(0, MOST_BARS);
  const places = heaviest.sort((a, b) => rows[b][chosen[0]] - rows[a][chosen[0]]);
  const datasets = chosen.map((n) => ({
    label: titleOf(n),
    data: places.map((place) => rows[place][n]),
    backgroundColor: colourOf(n),
  }));
  return bars(
    `Components by ${mode}`,
    places.map((place) => labels[place]),
    datasets,
  );
}

function map({ mode, labels }, rows, [across, up]) {
  if (up === undefined) return null;
  const points = rows.map((row, n) => ({ label: labels[n], x: row[across], y: row[up] }));
  return labelledPoints(`The labels of ${mode} by two components`, points, titleOf(across), titleOf(up));
}
