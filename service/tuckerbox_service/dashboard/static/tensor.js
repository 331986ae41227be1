// What the views of a model ask of the API. Labels are text here, which finds a label of any type.

import { curl, json, lines, parse, path } from "./api.js";
import { field, h, input } from "./dom.js";

const MOST_LABELS = 20000;
const MOST_ITEMS = 1000;
const MOST_SUGGESTIONS = 2000;

const filters = (pairs) => pairs.map(([mode, label]) => [`where.${mode}`, label]);

export class Tensor {
  #factors = new Map();

  constructor(model) {
    this.model = model;
    this.modes = model.modes.map((mode) => mode.name);
    this.time = model.spec.time?.mode;
    this.by = model.spec.likelihood.by;
  }

  path = (...steps) => path("models", this.model.id, ...steps);
  size = (mode) => this.model.modes[this.modes.indexOf(mode)].size;
  others = (...modes) => this.modes.filter((mode) => !modes.includes(mode));
  post = (query, body, signal) => json(this.path(query), { body, signal });
  get = (view, query, signal) => json(this.path(view), { query, signal });

  /** A backend asks by alias, so that it follows the next fit. */
  curl = (query, body) => curl(path("models", this.model.aliases[0] ?? this.model.id, query), body);

  /** The modes that make the best axes first: time, then the larger, and last the one of mixed units. */
  get axes() {
    const merit = (mode) => (mode === this.time ? Infinity : mode === this.by ? 0 : this.size(mode));
    return this.modes.toSorted((a, b) => merit(b) - merit(a));
  }

  /** {label, values} for the mode's first MOST_LABELS labels. */
  async factors(mode) {
    if (!this.#factors.has(mode)) this.#factors.set(mode, this.#readFactors(mode));
    return this.#factors.get(mode).catch((error) => {
      this.#factors.delete(mode);
      throw error;
    });
  }

  async #readFactors(mode) {
    const rows = [];
    for await (const text of lines(this.path("factors", mode), { query: [["format", "jsonl"]] })) {
      const { [mode]: label, ...components } = parse(text);
      if (rows.push({ label: String(label), values: Object.values(components) }) === MOST_LABELS) break;
    }
    return rows;
  }

  async labels(mode) {
    return (await this.factors(mode)).map((row) => row.label);
  }

  /** Filters that pick these labels. A whole mode needs none, which keeps the URL short. */
  only(mode, labels) {
    return labels.length === this.size(mode) ? [] : labels.map((label) => [mode, label]);
  }

  async completed(pairs, signal) {
    return (await this.get("completed", [["format", "json"], ...filters(pairs)], signal)).items;
  }

  /** The observed value at each of these labels of one mode, or null; `fixed` has the other modes' labels. */
  async observedAlong(mode, labels, fixed, signal) {
    const cells = await this.completed([...fixed, ...this.only(mode, labels)], signal);
    const values = new Map(
      cells.filter((cell) => cell.observed).map((cell) => [String(cell[mode]), cell.value]),
    );
    return labels.map((label) => values.get(label) ?? null);
  }

  /** The items of `anomalies` for the same cells, by label. */
  async leftOutAlong(mode, labels, fixed, signal) {
    const query = [["limit", MOST_ITEMS], ...filters([...fixed, ...this.only(mode, labels)])];
    const { items } = await this.get("anomalies", query, signal);
    return new Map(items.map((item) => [String(item.cell[mode]), item]));
  }

  /** A box for each mode, which suggests its labels. `chosen()` gives [mode, label] for the filled ones. */
  async pickers(modes, { filled = modes, required = true } = {}) {
    const labels = await Promise.all(modes.map((mode) => this.labels(mode)));
    const boxes = modes.map((mode, n) =>
      input({
        value: filled.includes(mode) ? labels[n][0] : "",
        required,
        placeholder: required ? labels[n][0] : "any",
      }),
    );
    const fields = modes.map((mode, n) => [field(mode, boxes[n]), suggestions(boxes[n], labels[n])]);
    const texts = () => boxes.map((box) => box.value || (required ? box.placeholder : ""));
    const chosen = () =>
      texts()
        .map((label, n) => [modes[n], label])
        .filter(([, label]) => label !== "");
    return { fields, chosen };
  }
}

let lists = 0;

function suggestions(box, labels) {
  const list = h(
    "datalist",
    { id: `labels-${++lists}` },
    labels.slice(0, MOST_SUGGESTIONS).map((value) => h("option", { value })),
  );
  box.setAttribute("list", list.id);
  // A browser suggests only what matches the box's text, so the text steps aside while the box has the focus.
  box.onpointerdown = () => {
    if (box === document.activeElement || !box.required) return;
    [box.placeholder, box.value] = [box.value, ""];
  };
  box.onblur = () => box.required && (box.value ||= box.placeholder);
  return list;
}
