// Drop a file, see how it is read, and start a fit.

import { json, path } from "./api.js";
import { errorNote, field, form, h, input, number, panel, select, shape, table, tile, whole } from "./dom.js";
import { fitCard } from "./fit.js";

const ABSENT = [
  ["", "as the format suggests"],
  ["missing", "is missing"],
  ["zero", "is zero"],
  ["implicit", "is not seen yet"],
];

const ELSEWHERE = "An option that has no box of its own goes under More options, as name=value.";

export function uploadPage(signal) {
  const picker = input({ type: "file", ariaLabel: "File", onchange: () => read() });
  const options = readingOptions();
  let stored = null; // a spec that is refused does not cost another upload
  const fitting = fitCard(() => (stored ??= upload(picker.files[0], options.query()).catch(forget)), signal);
  const result = panel(async (own) => {
    try {
      const dataset = await upload(picker.files[0], [...options.query(), ["dry_run", "true"]], own);
      if (dataset.features_of) throw new Error("Attributes go with a job's `features`, through the API.");
      await fitting.offer(dataset.modes);
      return summary(dataset);
    } catch (error) {
      if (!own.aborted) fitting.offer(null);
      return [errorNote(error), offers(error), error.status === 422 && h("p.quiet", ELSEWHERE)];
    }
  });
  const controls = form(read, options.fields, h("button", "Read again"));
  const reading = h("section.card", { hidden: true, onchange: read }, h("h2", "How to read it"), controls);

  /** A refusal lists the likely readings, each as `?query` (what it gives). */
  function offers(error) {
    const found = [...error.message.matchAll(/`\?([^`]+)` \((.+?)\)(?=; or `|$)/g)];
    return found.map(([, query, told]) => {
      const onclick = () => {
        options.set(new URLSearchParams(query));
        read();
      };
      return h("p", h("button", { type: "button", onclick }, `Read as: ${told}`));
    });
  }

  function forget(error) {
    stored = null;
    throw error;
  }

  function read() {
    stored = null;
    reading.hidden = result.hidden = picker.files.length === 0;
    if (reading.hidden) fitting.offer(null);
    else result.refresh();
  }

  return [
    h("h1", "New fit"),
    h(
      "p.quiet",
      "A table with a column for each mode and one of values, a wide table, an event log, or an array.",
    ),
    dropZone(picker, read, signal),
    reading,
    result,
    fitting,
  ];
}

function upload(file, query, signal) {
  const body = new FormData();
  body.append("file", file);
  return json(path("datasets"), { query, body, signal });
}

/** The whole window takes the drop: a near miss would make the browser leave the page for the file. */
function dropZone(picker, onFile, signal) {
  const formats = "CSV, Excel, Parquet, Arrow, JSON, NumPy, MATLAB, MatrixMarket or FROSTT";
  const zone = h("label.drop", h("strong", "Drop a file here"), formats, picker);
  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type !== "drop") return;
      picker.files = event.dataTransfer.files;
      onFile();
    };
    addEventListener(type, listener, { signal });
  }
  return zone;
}

function readingOptions() {
  const named = {
    value: input({ placeholder: "detected" }),
    modes: input({ placeholder: "all the others" }),
    values: input({ placeholder: "1990..2020, or *" }),
    absent: select(ABSENT),
  };
  const count = input({ type: "checkbox" });
  const more = input({ className: "wide", placeholder: "such as missing=-200&bucket=time:hour" });
  const fields = [
    field("Value column", named.value, "value"),
    field("Mode columns", named.modes, "modes"),
    field("Wide table's columns", named.values, "values"),
    field("A cell without a row", named.absent, "absent"),
    field("Count the rows", count, "count"),
    field("More options", more),
  ];
  const query = () => {
    const given = Object.entries(named).map(([name, control]) => [name, control.value.trim()]);
    const further = more.value.split("&").map((pair) => /^([^=]*)=?(.*)$/.exec(pair.trim()).slice(1));
    return [
      ...[...given, ["count", count.checked ? "true" : ""]].filter(([, text]) => text),
      ...further.filter(([name]) => name),
    ];
  };
  const set = (offered) => {
    for (const [name, control] of Object.entries(named)) control.value = offered.getAll(name).join(",");
    count.checked = offered.get("count")?.toLowerCase() === "true";
    const further = [...offered].filter(([name]) => !(name in named) && name !== "count");
    more.value = further.map((pair) => pair.join("=")).join("&");
  };
  return { fields, query, set };
}

function summary(dataset) {
  const { values, modes } = dataset;
  const detected = Object.entries({ format: dataset.format, ...dataset.read_as }).map(
    ([name, setting]) => `${name}: ${/^\W$/.test(setting) ? JSON.stringify(setting) : setting}`,
  );
  const notes = [
    ...dataset.notes,
    ...dataset.skipped.map(({ rows, reason }) => `Left out ${whole(rows)} of the rows: ${reason}`),
    ...(dataset.ignored_columns.length ? [`Columns not used: ${dataset.ignored_columns.join(", ")}`] : []),
  ];
  const columns = [
    ["Mode", (mode) => mode.name],
    ["Labels", (mode) => mode.size, whole],
    ["Type", (mode) => mode.type],
    ["Such as", (mode) => mode.sample.join(", ")],
  ];
  const cellColumns = [
    ...modes.map(({ name }) => [name, (cell) => String(cell[name])]),
    [dataset.read_as.value ?? "value", (cell) => cell.value, number],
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
        `${number(values.min)} to ${number(values.max)}`,
        `${values.type}, mean ${number(values.mean)}`,
      ),
    ),
    h(
      "section.card",
      table(columns, modes),
      notes.map((note) => h("p.note", note)),
      h("p.quiet", detected.join(" · ")),
    ),
    h("section.card", h("h2", "Some cells, as read"), table(cellColumns, dataset.cells)),
  ];
}
