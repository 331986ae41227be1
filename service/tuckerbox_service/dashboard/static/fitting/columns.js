// A table's first rows, with a menu over each column that says what it is.

import { h, select } from "../dom.js";
import { table } from "../table.js";

// The arrow keys choose each role that they pass, so those that affect other columns come last.
const UNUSED = ["", "not used"];
const KEY = ["features_of", "key of the attributes"];
const ROLES = [["modes", "a mode"], ["value", "values"], UNUSED, ["timestamp", "time of the event"], KEY];
const OF_ATTRIBUTES = [["attributes", "an attribute"], UNUSED, KEY];
const MOST_MENUS = 200;

/** The options that say what the columns are. */
const ROLE_OPTIONS = ["modes", "value", "values", "count", "timestamp", "features_of", "attributes"];

export const withoutRoles = (options) =>
  new URLSearchParams([...options].filter(([name]) => !ROLE_OPTIONS.includes(name)));

const joined = (names) =>
  names.map((name) => (/[,"]/.test(name) ? `"${name.replaceAll('"', '""')}"` : name)).join(",");

/** The columns that an option lists: `a,"b,c"`, or the run `a..z`. */
function named(text, columns) {
  const items = (text?.match(/"(?:[^"]|"")*"|[^,]+/g) ?? []).map((item) =>
    item.trim().replace(/^"(.*)"$/, (_, inner) => inner.replaceAll('""', '"')),
  );
  const place = (name) => columns.findIndex((column) => column.toLowerCase() === name.toLowerCase());
  return items.flatMap((item) => {
    const ends = (place(item) < 0 ? item.split("..") : [item]).map(place);
    return ends.includes(-1) ? [] : columns.slice(Math.min(...ends), Math.max(...ends) + 1);
  });
}

/** As the file was read or, if it was refused, as the options have it. */
function rolesOf(columns, options, dataset) {
  const listed = (name) => named(dataset?.read_as[name] ?? options.get(name), columns);
  const lists = Object.fromEntries(ROLE_OPTIONS.map((name) => [name, listed(name)]));
  const rest = options.has("features_of") ? "attributes" : "modes";
  return columns.map((column) => {
    const role = ROLE_OPTIONS.find((name) => lists[name].includes(column));
    if (role) return role === "values" ? "value" : role;
    if (options.get("values") === "*") return "value";
    return dataset?.ignored_columns.includes(column) || options.has(rest) ? "" : rest;
  });
}

function withRoles(options, columns, roles) {
  const having = (role) => columns.filter((_, n) => roles[n] === role);
  const [[key], [time], values] = ["features_of", "timestamp", "value"].map(having);
  const chosen = key
    ? { features_of: key, attributes: joined(having("attributes")) }
    : {
        modes: joined(having("modes")),
        timestamp: time,
        ...([{ count: "true" }, { value: values[0] }][values.length] ?? { values: joined(values) }),
      };
  return new URLSearchParams([
    ...withoutRoles(options),
    ...Object.entries(chosen).filter(([, text]) => text),
  ]);
}

/** A file of attributes has none of the other roles, so taking or giving up the key starts them anew. */
function withRole(options, columns, roles, place, role) {
  if (role === "features_of") return new URLSearchParams([...withoutRoles(options), [role, columns[place]]]);
  if (roles[place] === "features_of") return withoutRoles(options);
  const others = roles.map((own) => (own === "timestamp" && role === own ? "" : own));
  return withRoles(options, columns, others.with(place, role));
}

/** `onChoose` gets the options that give the columns their new roles. */
export function columnChooser({ columns, rows }, options, dataset, onChoose) {
  const roles = rolesOf(columns, options, dataset);
  const choices = options.has("features_of") ? OF_ATTRIBUTES : ROLES;
  function choose(place, role) {
    onChoose(withRole(options, columns, roles, place, role));
    roles[place] = role; // the next choice may come before the file has been read again
  }
  const menu = (column, place) =>
    Object.assign(select(choices, roles[place]), {
      ariaLabel: `Column ${column}`,
      className: roles[place],
      onchange: ({ target }) => choose(place, target.value),
    });
  const shownColumns = columns
    .slice(0, MOST_MENUS)
    .map((column, n) => [
      [h("div", column), menu(column, n)],
      (row) => row[n],
      roles[n] ? "short" : "short quiet",
    ]);
  return [
    h("div.preview", table(shownColumns, rows)),
    h(
      "p.quiet",
      "A mode says what a value is about, such as who, where or when. With no column of values, the rows are counted.",
    ),
  ];
}
