// How a file was read.

import { h, reworded, tile } from "../dom.js";
import { table } from "../table.js";
import { number, shape, shown, whole } from "../words.js";

const sample = ["Such as", (part) => part.sample.map(shown).join(", ")];

/** `remedies(note)` gives what may be done about a note. */
export function summary(dataset, remedies = () => null) {
  const detected = Object.entries({ format: dataset.format, ...dataset.read_as }).map(
    ([name, setting]) => `${name}: ${/^\W$/.test(setting) ? JSON.stringify(setting) : setting}`,
  );
  const unused = dataset.ignored_columns;
  const notes = [
    ...dataset.notes.map((text) => [h("p", reworded(text)), remedies(text)]),
    ...dataset.skipped.map(({ rows, reason }) => h("p", `Left out ${whole(rows)} of the rows: ${reason}`)),
    ...(unused.length ? [h("p", `Columns not used: ${unused.join(", ")}`)] : []),
  ];
  return [
    dataset.features_of ? attributes(dataset) : cells(dataset),
    notes.length > 0 && h("div.note.remarks", { role: "status" }, notes),
    h("p.quiet", detected.join(" · ")),
  ];
}

function cells(dataset) {
  const { values, modes } = dataset;
  const inRange = (value) => number(value, (values.max - values.min) / 10);
  const modeColumns = [
    ["Mode", (mode) => mode.name],
    ["Labels", (mode) => whole(mode.size), "number"],
    ["Type", (mode) => mode.type],
    sample,
  ];
  const cellColumns = [
    ...modes.map(({ name }) => [name, (cell) => cell[name]]),
    [dataset.read_as.value ?? "value", (cell) => inRange(cell.value), "number"],
  ];
  return [
    h(
      "div.tiles",
      tile(
        "Values",
        whole(dataset.observed),
        `${whole(dataset.missing)} missing, ${whole(dataset.repeated)} repeated`,
      ),
      tile("Cells with a value", `${number(100 * dataset.density)}%`, shape(modes)),
      tile(
        "Range",
        `${inRange(values.min)} to ${inRange(values.max)}`,
        `${values.type}, mean ${inRange(values.mean)}`,
      ),
    ),
    h(
      "div.abreast",
      h("div", h("h3", "Its modes"), table(modeColumns, modes)),
      dataset.cells.length > 0 && h("div", h("h3", "Some cells, as read"), table(cellColumns, dataset.cells)),
    ),
  ];
}

function attributes({ modes, attributes: all }) {
  const columns = [
    ["Attribute", (attribute) => attribute.name],
    ["Type", (attribute) => attribute.type],
    ["Distinct", (attribute) => whole(attribute.distinct), "number"],
    ["Missing", (attribute) => whole(attribute.missing), "number"],
    sample,
  ];
  return [h("p", `Attributes of ${shape(modes)}.`), table(columns, all)];
}
