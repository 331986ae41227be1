// Building blocks of the page. Text only ever enters it as text nodes, never as markup.

/** h("p.quiet", {title}, ...children). Props may be left out, and so may a child that is null or false. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const link = (...steps) => `#${steps.map(encodeURIComponent).join("/")}`;
export const whole = (count) => count.toLocaleString("en");
export const shape = (modes) => modes.map((mode) => `${whole(mode.size)} ${mode.name}`).join(" × ");
export const errorNote = (error) => h("p.error", { role: "alert" }, error.message);
/** `option` is the API's name for it, which is the one that a refusal uses. */
export const field = (title, control, option) =>
  h(
    "label",
    h("span", title, option && [" ", h("code", option)]),
    Object.assign(control, { ariaLabel: title }),
  );
export const input = (props = {}) => h("input", { autocomplete: "off", spellcheck: false, ...props });
export const tile = (title, figure, remark) =>
  h("div.tile", h("h3", title), h("strong", figure), h("p.quiet", remark));

export const compact = (value) =>
  value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 });

export function number(value) {
  if (value == null) return "";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e15)) return value.toExponential(1);
  if (size >= 1e10) return compact(value);
  return value.toLocaleString(
    "en",
    size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 },
  );
}

/** Each choice is a value, or [value, text]. */
export function select(choices, chosen) {
  const options = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return h(
    "select",
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export function form(onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h("form.controls", { onsubmit }, children);
}

/** A column is [title, row => label] or, for a figure to round, [title, row => number, number]. */
export function table(columns, rows, onChoose) {
  const cell = (tag, format, text) =>
    h(format ? `${tag}.number` : text.length <= 20 ? `${tag}.short` : tag, text);
  const lines = rows.map((row) =>
    h(
      "tr",
      columns.map(([, of, format]) => cell("td", format, (format ?? String)(of(row)))),
    ),
  );
  if (onChoose) lines.forEach((line, n) => makeChoosable(line, lines, () => onChoose(rows[n])));
  const head = h(
    "tr",
    columns.map(([title, , format]) => cell("th", format, title)),
  );
  return h("div.scroll", h("table", h("thead", head), h("tbody", lines)));
}

function makeChoosable(line, lines, choose) {
  line.tabIndex = 0;
  line.onkeydown = (event) => event.key === "Enter" && line.click();
  line.onclick = () => {
    for (const each of lines) each.ariaCurrent = each === line ? "true" : null;
    choose();
  };
}

/** An area that shows what `render` makes, or its error. Of overlapping refreshes, the last one counts. */
export function panel(render) {
  const area = h("div.stack");
  let latest = null;
  area.refresh = async (...given) => {
    latest?.abort();
    const own = (latest = new AbortController());
    area.ariaBusy = "true";
    const content = await Promise.resolve()
      .then(() => render(own.signal, ...given))
      .catch(errorNote);
    if (own.signal.aborted) return;
    fill(area, content).ariaBusy = null;
  };
  return area;
}
