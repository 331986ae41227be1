// Boxes in which labels, attributes and histories are chosen.

import { choice, recall, remember } from "./address.js";
import { button, field, fill, form, h, input, select, suggestions } from "./dom.js";
import { shown } from "./words.js";

/** A box for each mode. `blank` says what an empty one means, if it may be empty; those `filled` start at an observed cell. */
export async function labelPickers(tensor, modes, { blank = null, filled = modes } = {}) {
  const boxes = [];
  const outlines = await Promise.all(modes.map((mode) => tensor.first(mode)));
  const fields = outlines.map(({ mode, labels, example }) => {
    const box = input({ value: filled.includes(mode) ? example : "", placeholder: blank ?? example });
    if (blank === null) neverEmpty(box);
    boxes.push([mode, box]);
    return h("div.group", choice(mode, box, `at.${mode}`), suggestions(box, labels));
  });
  const chosen = () =>
    boxes
      .map(([mode, box]) => [mode, box.value || (blank === null ? box.placeholder : "")])
      .filter(([, label]) => label !== "");
  return { fields, chosen };
}

/** A browser suggests only what matches the box's text, so the text steps aside while the box has the focus. */
function neverEmpty(box) {
  const restore = () => void (box.value ||= box.placeholder);
  box.onpointerdown = () => {
    if (box !== document.activeElement) [box.placeholder, box.value] = [box.value, ""];
  };
  box.addEventListener("change", restore);
  box.addEventListener("blur", restore);
}

/** A menu for each attribute whose values are few, and no mere names. `where()` is the field of that name. */
export function attributeFilters({ attributes, size }) {
  const menus = attributes
    .filter(({ values }) => values.length > 0 && values.length <= size / 2)
    .map(({ name, values }) => ({ name, menu: select([["", "any"], ...values.map(String)]) }));
  const chosen = () => menus.filter(({ menu }) => menu.value).map(({ name, menu }) => [name, [menu.value]]);
  return {
    fields: menus.map(({ name, menu }) => choice(`Only ${name}`, menu, `where.${name}`)),
    where: () => chosen().length > 0 && { where: Object.fromEntries(chosen()) },
  };
}

function recalledCells() {
  try {
    return JSON.parse(recall("history")).filter((cell) => cell.constructor === Object);
  } catch {
    return [];
  }
}

/** Cells that count for one query alone. `cells` is the list, and an empty box is left out of its cell. */
export async function historyEditor(tensor, modes, remark, onChange) {
  const cells = recalledCells();
  const chips = h("div.chips");
  const boxes = modes.map((mode) => [mode, input()]);
  const value = input({ type: "number", step: "any" });
  const outlines = await Promise.all(modes.map((mode) => tensor.first(mode)));
  const fields = boxes.map(([mode, box], n) => [
    field(`${mode} in the history`, box),
    suggestions(box, outlines[n].labels),
  ]);

  function chip(cell, n) {
    const text = Object.values(cell).map(shown).join(", ");
    const remove = () => {
      cells.splice(n, 1);
      changed();
    };
    return Object.assign(button(`${text} ×`, remove, "chip"), { ariaLabel: `Remove ${text}` });
  }

  function changed() {
    remember("history", cells.length ? JSON.stringify(cells) : null);
    fill(chips, cells.map(chip));
    onChange();
  }

  function add() {
    const labels = boxes.map(([mode, box]) => [mode, box.value]).filter(([, label]) => label);
    if (labels.length === 0) return;
    cells.push({ ...Object.fromEntries(labels), ...(value.value && { value: Number(value.value) }) });
    adding.reset();
    changed();
  }

  const adding = form(add, fields, field("Its value", value, "history"), h("button", "Add"));
  const body = h("div.stack", h("p.quiet", remark), adding, fill(chips, cells.map(chip)));
  return { cells, element: h("details", { open: cells.length > 0 }, h("summary", "History"), body) };
}
