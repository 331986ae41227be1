// Drop a file, see how it is read, and start a fit.

import { json, path } from "./api.js";
import { field, form, h, input, link, number, panel, select, shape, table, tile, whole } from "./dom.js";

const KINDS = ["auto", "bayesian_cp", "bayesian_tucker", "cp", "tucker", "svd", "hosvd", "ptucker", "etf", "betf", "dynamic"];
const FAMILIES = ["auto", "gaussian", "student_t", "bernoulli", "poisson", "negative_binomial", "gamma"];
const ABSENT = [["", "as the format suggests"], ["missing", "is missing"], ["zero", "is zero"], ["implicit", "is not seen yet"]];

export function uploadPage(signal) {
  const picker = input({ type: "file", ariaLabel: "File", onchange: () => read() });
  const options = readingOptions();
  const fitting = fitControls();
  const result = panel(async (own) => {
    const [file, query] = [picker.files[0], options.query()];
    const dataset = await upload(file, [...query, ["dry_run", "true"]], own);
    return [summary(dataset), fitCard(fitting, dataset, () => upload(file, query), signal)];
  });
  const controls = form(read, options.fields, h("button", "Read again"));
  const reading = h("section.card", { hidden: true, onchange: read }, h("h2", "How to read it"), controls);

  function read() {
    reading.hidden = picker.files.length === 0;
    if (!reading.hidden) result.refresh();
  }

  return [
    h("h1", "New fit"),
    h("p.quiet", "A table with a column for each mode and one of values, a wide table, an event log, or an array."),
    dropZone(picker, read, signal),
    reading,
    result,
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
    values: input({ placeholder: "such as 1990..2020" }),
    absent: select(ABSENT),
  };
  const count = input({ type: "checkbox" });
  const more = input({ className: "wide", placeholder: "such as missing=-200&bucket=time:hour" });
  const fields = [
    field("Value column", named.value),
    field("Mode columns", named.modes),
    field("Wide table's columns", named.values),
    field("A cell without a row", named.absent),
    field("Count the rows", count),
    field("More options", more),
  ];
  const query = () => {
    const given = Object.entries(named).map(([name, control]) => [name, control.value.trim()]);
    const further = more.value.split("&").map((pair) => /^([^=]*)=?(.*)$/.exec(pair.trim()).slice(1));
    return [...[...given, ["count", count.checked ? "true" : ""]].filter(([, text]) => text), ...further.filter(([name]) => name)];
  };
  return { fields, query };
}

function summary(dataset) {
  const { values, modes } = dataset;
  const detected = Object.entries({ format: dataset.format, ...dataset.read_as }).map((pair) => pair.join(": "));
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
  return [
    h(
      "div.tiles",
      tile("Values", whole(dataset.observed), `${whole(dataset.missing)} missing, ${whole(dataset.repeated)} repeated`),
      tile("Cells with a value", `${number(100 * dataset.density)}%`, shape(modes)),
      tile("Range", `${number(values.min)} to ${number(values.max)}`, `${values.type}, mean ${number(values.mean)}`),
    ),
    h("section.card", table(columns, modes), notes.map((note) => h("p.note", note)), h("p.quiet", detected.join(" · "))),
  ];
}

/** These outlive a new reading of the file, so that what was typed stays. */
function fitControls() {
  return {
    alias: input({ placeholder: "optional" }),
    kind: select(KINDS),
    rank: input({ placeholder: "auto, 8, or 4,4,2" }),
    likelihood: select([]),
    time: select([]),
    more: input({ className: "wide", placeholder: 'such as {"time_limit": 60}' }),
    update: input({ placeholder: "an alias or an id" }),
  };
}

function fitCard(controls, dataset, store, signal) {
  const names = dataset.modes.map((mode) => mode.name);
  const perSlice = names.map((name) => [`by:${name}`, `one for each ${name}`]);
  controls.likelihood = select([...FAMILIES, ...perSlice], controls.likelihood.value);
  controls.time = select([["", "none"], ...names], controls.time.value);
  const start = h("button.primary", "Start the fit");
  let stored = null;
  const outcome = panel(async () => {
    start.disabled = true;
    try {
      const order = jobOrder(controls);
      stored ??= await store();
      const job = await json(path("jobs"), { body: { dataset: stored.id, ...order } });
      if (!signal.aborted) location.hash = link("jobs", job.id);
    } finally {
      start.disabled = false;
    }
  });
  const titles = {
    alias: "Alias",
    kind: "Kind",
    rank: "Rank",
    likelihood: "Likelihood",
    time: "Time mode",
    more: "More of the spec",
    update: "Or add to the model",
  };
  const fields = Object.entries(titles).map(([name, title]) => field(title, controls[name]));
  return h("section.card", h("h2", "How to fit it"), form(outcome.refresh, fields, start), outcome);
}

function jobOrder(controls) {
  const { alias, kind, rank, likelihood, time, more, update } = Object.fromEntries(
    Object.entries(controls).map(([name, control]) => [name, control.value.trim()]),
  );
  const ranks = rank.split(",").map((each) => (/^\s*\d+\s*$/.test(each) ? Number(each) : each));
  const spec = {
    ...(kind !== "auto" && { kind }),
    ...(rank && { rank: ranks.length > 1 ? ranks : ranks[0] }),
    ...(likelihood !== "auto" && { likelihood: likelihood.startsWith("by:") ? { by: likelihood.slice(3) } : likelihood }),
    ...(time && { time: { mode: time } }),
    ...specFields(more || "{}"),
  };
  return { alias: alias || null, update: update || null, spec: Object.keys(spec).length ? spec : null };
}

function specFields(text) {
  try {
    const fields = JSON.parse(text);
    if (fields?.constructor === Object) return fields;
  } catch {
    // reported below
  }
  throw new Error('More of the spec: this must be a JSON object, such as {"seed": 1}');
}
