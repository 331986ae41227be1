// What the views of a model ask of the API. Labels are text here, which finds a label of any type.

import { curl, json, lines, parse, path } from "./api.js";
import { h } from "./dom.js";

export const MOST_LABELS = 20000;
const FIRST_LABELS = 2000;
const SHORTEST_AXIS = 10;
const MOST_ITEMS = 1000;
const LONGEST_QUERY = 6000; // proxies refuse a request line of 8 KiB

const filters = (pairs) => pairs.map(([mode, label]) => [`where.${mode}`, label]);

/** Every query goes by the model's id, so that a page never mixes two models while an alias moves. */
export class Tensor {
  #outlines = new Map();

  constructor(model) {
    this.model = model;
    this.modes = model.modes.map((mode) => mode.name);
    this.time = model.spec.time?.mode;
    this.by = model.spec.likelihood.by;
    this.isImplicit = model.spec.confidence != null;
    this.roles = model.spec.roles || null;
  }

  path = (...steps) => path("models", this.model.id, ...steps);
  size = (mode) => this.model.modes[this.modes.indexOf(mode)].size;
  others = (...modes) => this.modes.filter((mode) => !modes.includes(mode));
  post = (query, body, signal) => json(this.path(query), { body, signal });
  get = (view, query, signal) => json(this.path(view), { query, signal });

  /** Each call is [query, body]. */
  commands(...calls) {
    const [alias] = this.model.aliases;
    return h(
      "div.commands",
      h("h3", "The same from a shell"),
      calls.map(([query, body]) => h("pre", curl(this.path(query), body))),
      alias && h("p.quiet", "To follow later fits, write ", h("code", alias), " in place of the model's id."),
    );
  }

  /** The best axes first: time, those with an order, the rest, and the one of mixed units. Then the larger. */
  async axes() {
    const outlines = await Promise.all(this.modes.map((mode) => this.first(mode)));
    const merit = ({ mode, spacing, size }) =>
      mode === this.time ? 3 : mode === this.by ? 0 : spacing && size >= SHORTEST_AXIS ? 2 : 1;
    return outlines.sort((a, b) => merit(b) - merit(a) || b.size - a.size).map(({ mode }) => mode);
  }

  /** Some of a mode's labels as an axis, with the `items` and `attributes` that the API gives. */
  async labels(mode, query, signal) {
    const found = await json(this.path("labels", mode), { query, signal });
    const labels = found.items.map((item) => String(item.label));
    return { ...found, labels, places: found.items.map((item) => item.coordinate ?? item.position) };
  }

  around = (mode, label, limit, signal) => this.labels(mode, { around: label, limit }, signal);
  last = (mode, limit, signal) =>
    this.labels(mode, { offset: Math.max(this.size(mode) - limit, 0), limit }, signal);

  /** The mode's first labels, which are read once. */
  async first(mode) {
    if (!this.#outlines.has(mode)) this.#outlines.set(mode, await this.labels(mode, { limit: FIRST_LABELS }));
    return this.#outlines.get(mode);
  }

  /** The components of each of the mode's first MOST_LABELS labels. */
  async factors(mode, signal) {
    const rows = [];
    for await (const text of lines(this.path("factors", mode), { query: { format: "jsonl" }, signal })) {
      const { [mode]: _, ...components } = parse(text);
      if (rows.push(Object.values(components)) === MOST_LABELS) break;
    }
    return rows;
  }

  /** Filters that pick an axis' labels. A whole mode needs none, which keeps the URL short. */
  only = ({ mode, labels }) =>
    labels.length === this.size(mode) ? [] : labels.map((label) => [mode, label]);

  /** The view's items for these [mode, label] filters, asked for in halves if they are too many for a URL. */
  async #items(view, options, pairs, signal) {
    const query = [...options, ...filters(pairs)];
    const [most = []] = [...Map.groupBy(pairs, ([mode]) => mode).values()].sort(
      (a, b) => b.length - a.length,
    );
    if (most.length < 2 || String(new URLSearchParams(query)).length < LONGEST_QUERY) {
      return (await this.get(view, query, signal)).items;
    }
    const rest = pairs.filter(([mode]) => mode !== most[0][0]);
    const halves = [most.splice(0, most.length / 2), most];
    return (
      await Promise.all(halves.map((half) => this.#items(view, options, [...rest, ...half], signal)))
    ).flat();
  }

  completed = (pairs, signal, ...options) =>
    this.#items("completed", [["format", "json"], ...options], pairs, signal);

  /** The cell at each label of an axis; `fixed` has the other modes' labels. */
  async along(axis, fixed, signal, ...options) {
    const cells = await this.completed([...fixed, ...this.only(axis)], signal, ...options);
    const byLabel = new Map(cells.map((cell) => [String(cell[axis.mode]), cell]));
    return axis.labels.map((label) => byLabel.get(label));
  }

  async observedAlong(axis, fixed, signal) {
    return (await this.along(axis, fixed, signal)).map((cell) => (cell.observed ? cell.value : null));
  }

  /** The items of `anomalies` for the same cells, by label. */
  async leftOutAlong(axis, fixed, signal) {
    const items = await this.#items(
      "anomalies",
      [["limit", MOST_ITEMS]],
      [...fixed, ...this.only(axis)],
      signal,
    );
    return new Map(items.map((item) => [String(item.cell[axis.mode]), item]));
  }
}
