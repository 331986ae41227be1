// Building blocks of the page. Text only ever enters it as text nodes, never as markup.

import { plain } from "./words.js";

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

/** `name` is the API's, by which a refusal finds the title. */
export const field = (title, control, name = "") =>
  h("label", h("span", title), Object.assign(control, { ariaLabel: title, name }));
export const input = (props = {}) => h("input", { autocomplete: "off", spellcheck: false, ...props });
export const button = (title, onclick, style = "plain") =>
  h(`button.${style}`, { type: "button", onclick: () => void onclick() }, title);
export const tile = (title, figure, remark) =>
  h("div.tile", h("h3", title), h("strong", figure), h("p.quiet", remark));
export const note = (...text) => h("p.note", { role: "status" }, ...text);
export const card = (title, ...children) => h("section.card", title && h("h2", title), children);
export const heading = (title, ...remark) => h("header", h("h1", title), h("p.quiet", ...remark));

const titleOf = (name) => [...document.getElementsByName(name)].find((box) => box.ariaLabel)?.ariaLabel;

/** The API's `names` are shown as code. A backtick within a word is the user's, and stays. */
const withCode = (text) =>
  text.split(/(?<![^\s(])`([^`]+)`/).map((piece, n) => (n % 2 ? h("code", piece) : piece));

/** A message of the API, in the page's terms. */
export const reworded = (message) => withCode(plain(message, titleOf));

/** What the page throws on purpose is a plain Error. Any other is its own fault, and tells a user nothing. */
export function errorNote(error) {
  const isFault = error instanceof Error && error.constructor !== Error && error.name !== "AbortError";
  if (isFault) reportError(error);
  const text = isFault ? "The page could not show this. Try reloading it." : error.message;
  return h("p.error", { role: "alert" }, error.status ? reworded(text) : text);
}

/** Each choice is a value, or [value, text]. */
export function select(choices, chosen) {
  const options = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return h(
    "select",
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

let lists = 0;

/** Goes into the page beside its box. */
export function suggestions(box, values) {
  const list = h(
    "datalist",
    { id: `list-${++lists}` },
    values.map((value) => h("option", { value })),
  );
  box.setAttribute("list", list.id);
  return list;
}

export function form(onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h("form.controls", { onsubmit }, children);
}

/** A form and its answer, a panel that follows every change. While a box is typed in, the answer fades. */
export function asking(answer, ...controls) {
  const asked = form(answer.refresh, controls);
  asked.oninput = () => answer.classList.add("stale");
  asked.addEventListener("focusout", () => answer.classList.remove("stale"));
  asked.onchange = () => {
    answer.classList.remove("stale");
    answer.refresh();
  };
  answer.refresh();
  return [asked, answer];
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
    area.querySelector(":scope > .error")?.scrollIntoView({ block: "nearest" });
  };
  return area;
}

/** Whether the user goes ahead, once told what will happen. */
export function confirmed(action, ...consequences) {
  const answers = [h("button.danger", { value: "yes" }, action), h("button", { autofocus: true }, "Go back")];
  const told = consequences.filter(Boolean).map((text) => h("p", text));
  const dialog = h(
    "dialog",
    h("form", { method: "dialog" }, h("h2", `${action}?`), told, h("div.controls", answers)),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
