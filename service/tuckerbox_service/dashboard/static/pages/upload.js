// Drop a file, see how it is read, and start a fit.

import { json, path } from "../api.js";
import { button, card, errorNote, fill, form, h, heading, input, panel } from "../dom.js";
import { likelyReadings, remedies } from "../fitting/advice.js";
import { columnChooser, withoutRoles } from "../fitting/columns.js";
import { fitCard } from "../fitting/fit.js";
import { readingOptions } from "../fitting/options.js";
import { summary } from "../fitting/summary.js";
import { bytes } from "../words.js";

const CHANGED =
  "The file has changed on disk, and a browser cannot read it again by itself. Choose it again: your options stay.";

export function uploadPage(signal) {
  let file = null;
  let stored = {}; // a spec that is refused does not cost another upload
  let preview = {};
  const options = readingOptions();
  const picker = input({ type: "file", ariaLabel: "File", onchange: () => take(picker.files[0]) });
  const zone = dropZone(picker, take, signal);
  const [working, columns] = [h("div.working", { role: "status" }), h("div.stack")];
  const fitting = fitCard(
    async () => (stored.dataset ??= await upload(file, "datasets", options.query())),
    signal,
  );

  const result = panel(async (own) => {
    const query = options.query();
    fill(working, h("progress", { ariaLabel: "Reading" }), `Reading ${file.name}, ${bytes(file.size)}…`);
    fitting.inert = true;
    const reading = upload(file, "datasets", [...query, ["dry_run", "true"]], own);
    const [rows, { dataset, error }] = await Promise.all([
      firstRows(query),
      reading.then(
        (dataset) => ({ dataset }),
        (error) => ({ error }),
      ),
    ]);
    if (own.aborted) return null;
    showColumns(rows?.columns.length > 0 && columnChooser(rows, query, dataset, readWith));
    fill(working);
    fitting.inert = false;
    await fitting.offer(dataset);
    if (dataset) return summary(dataset, (text) => remedies(text, query, readWith));
    if (error.message === CHANGED)
      return [
        errorNote(error),
        h(
          "p",
          button("Choose it again", () => picker.click()),
        ),
      ];
    return likelyReadings(error, readWith) ?? refusal(error, query);
  });

  const boxes = Object.assign(form(readAgain, options.fields, h("button", "Read again")), { onchange: read });
  const details = h("details", h("summary", "Options"), boxes);
  const reading = Object.assign(card("How it is read", working, columns, details, result), { hidden: true });

  function refusal(error, query) {
    const [shown, offers] = [errorNote(error), remedies(error.message, query, readWith)];
    if (offers) return [shown, offers];
    details.open = true;
    const hint = "An option that has no box of its own goes under More options, as name=value.";
    return [shown, shown.querySelector("code") && h("p.quiet", hint)];
  }

  /** Choosing columns leaves them as they are. A file that has none to show is refused by the reading itself. */
  function firstRows(query) {
    const others = withoutRoles(query);
    if (preview.query !== String(others)) {
      preview = { query: String(others), rows: upload(file, "previews", others, signal).catch(() => null) };
    }
    return preview.rows;
  }

  function showColumns(chooser) {
    const menus = () => [...columns.querySelectorAll("select")];
    const focused = menus().indexOf(document.activeElement);
    const left = columns.querySelector(".scroll")?.scrollLeft;
    fill(columns, chooser).querySelector(".scroll")?.scrollTo({ left });
    menus()[focused]?.focus();
  }

  /** A file of the same name is a corrected one, and keeps the options. */
  function take(chosen) {
    if (!chosen) return;
    if (chosen.name !== file?.name) {
      options.set(new URLSearchParams());
      fitting.reset();
      fill(columns);
      fill(result);
    }
    file = chosen;
    picker.value = ""; // or choosing the same file again would be no change
    reading.hidden = false;
    zone.show(file);
    readAgain();
  }

  function readAgain() {
    preview = {};
    read();
  }

  function readWith(query) {
    options.set(query);
    read();
  }

  function read() {
    stored = {};
    result.refresh();
  }

  return [
    heading(
      "New fit",
      "Give it a table of readings, ratings, sales or events. It fills the gaps, forecasts, finds faults and recommends.",
    ),
    zone,
    reading,
    fitting,
  ];
}

async function upload(file, kind, query, signal) {
  const body = new FormData();
  body.append("file", file);
  try {
    return await json(path(kind), { query, body, signal });
  } catch (error) {
    const isReadable =
      error.status ||
      (await file
        .slice(0, 1)
        .arrayBuffer()
        .catch(() => null));
    throw isReadable ? error : new Error(CHANGED);
  }
}

/** The whole window takes the drop: a near miss would make the browser leave the page for the file. */
function dropZone(picker, onFile, signal) {
  const title = h("strong", "Drop a file here, or click to choose one");
  const remark = h("span", "CSV, Excel, Parquet, Arrow, JSON, NumPy, MATLAB, MatrixMarket or FROSTT");
  const zone = h("label.drop", title, remark, picker);
  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop") onFile(event.dataTransfer.files[0]);
    };
    addEventListener(type, listener, { signal });
  }
  zone.show = (file) => {
    fill(title, file.name);
    fill(remark, "Drop another file here, or click to choose one");
    zone.classList.add("taken");
  };
  return zone;
}
