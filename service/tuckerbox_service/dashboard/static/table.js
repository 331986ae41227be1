// Tables, whose rows may be chosen with the mouse or the keyboard.

import { button, h, panel } from "./dom.js";
import { number, shown } from "./words.js";

/** A column of numbers. `spread(row)` is a difference that they must show. */
export const figure = (title, of, spread) => [title, (row) => number(of(row), spread?.(row)), "number"];

/** A column is [title, row => a label or elements], and perhaps a class. */
export function table(columns, rows) {
  const cell = (tag, content, className) =>
    content instanceof Object
      ? h(tag, className && { className }, content)
      : h(
          tag,
          { className: className ?? (shown(content).length <= 22 ? "short" : "") },
          shown(content ?? ""),
        );
  const head = h(
    "tr",
    columns.map(([title, , className]) => cell("th", title, className)),
  );
  const lines = rows.map((row) =>
    h(
      "tr",
      columns.map(([, of, className]) => cell("td", of(row), className)),
    ),
  );
  return h("div.scroll", h("table", h("thead", head), h("tbody", lines)));
}

/** The table is one stop of the Tab key, and the arrows move within it. `onChoose` gets a row's number. */
export function choosable(shownTable, first, onChoose) {
  const lines = [...shownTable.querySelectorAll("tbody tr")];
  function mark(chosen) {
    lines.forEach((line, n) => {
      Object.assign(line, { ariaCurrent: n === chosen ? "true" : null, tabIndex: n === chosen ? 0 : -1 });
    });
  }
  lines.forEach((line, n) => {
    line.onclick = () => {
      mark(n);
      onChoose(n);
    };
    line.onkeydown = (event) => {
      const next = lines[{ ArrowDown: n + 1, ArrowUp: n - 1, Home: 0, End: lines.length - 1 }[event.key]];
      if (!next) return;
      event.preventDefault();
      next.click();
      next.focus();
    };
  });
  mark(first);
  shownTable.classList.add("choosable");
  return shownTable;
}

/** A list of the API, a page at a time. `read(cursor)` gives {items, next}. */
export function pagedTable(columns, read, ifEmpty) {
  const rows = [];
  const area = panel(async (_, cursor) => {
    const { items, next } = await read(cursor);
    if (rows.push(...items) === 0) return h("p.quiet", ifEmpty);
    const more =
      next &&
      h(
        "div.controls",
        button("Show older ones", () => area.refresh(next)),
      );
    return [h("div.whole", table(columns, rows)), more];
  });
  area.refresh();
  return area;
}
