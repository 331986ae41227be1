// The options of an upload, as boxes.

import { field, input, select } from "../dom.js";

const ABSENT = [
  ["", "as the format suggests"],
  ["missing", "is missing"],
  ["zero", "is zero"],
  ["implicit", "is not seen yet"],
];

/** `query()` gives them as URLSearchParams, and `set(query)` is its inverse. */
export function readingOptions() {
  const boxes = [
    ["value", "Value column", input({ placeholder: "detected" })],
    ["modes", "Mode columns", input({ placeholder: "all the others" })],
    ["values", "Wide table's columns", input({ placeholder: "1990..2020, or *" })],
    ["timestamp", "Time of the event", input({ placeholder: "detected" })],
    ["features_of", "Key of the attributes", input({ placeholder: "none" })],
    ["absent", "A cell without a row", select(ABSENT)],
  ];
  const count = input({ type: "checkbox" });
  const more = input({ className: "wide", placeholder: "such as missing=-200&bucket=time:hour" });
  const hasBox = (name) => name === "count" || boxes.some(([own]) => own === name);

  function query() {
    const given = boxes.map(([name, , box]) => [name, box.value.trim()]);
    const further = more.value.split("&").map((pair) => /^([^=]*)=?(.*)$/.exec(pair.trim()).slice(1));
    return new URLSearchParams([
      ...[...given, ["count", count.checked ? "true" : ""]].filter(([, text]) => text),
      ...further.filter(([name]) => name),
    ]);
  }

  function set(options) {
    for (const [name, , box] of boxes) box.value = options.getAll(name).join(",");
    count.checked = options.get("count")?.toLowerCase() === "true";
    more.value = [...options]
      .filter(([name]) => !hasBox(name))
      .map((pair) => pair.join("="))
      .join("&");
  }

  const fields = [
    boxes.map(([name, title, box]) => field(title, box, name)),
    field("Count the rows", count, "count"),
    field("More options", more),
  ];
  return { fields, query, set };
}
