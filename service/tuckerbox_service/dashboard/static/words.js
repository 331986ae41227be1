// Numbers, labels and refusals as people read them.

export const whole = (count) => count.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const listed = (texts) => new Intl.ListFormat("en").format(texts);
export const shape = (modes) => modes.map((mode) => `${whole(mode.size)} ${mode.name}`).join(" × ");
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const compact = (value, maximumSignificantDigits = 4) =>
  value.toLocaleString("en", { notation: "compact", maximumSignificantDigits });
export const bytes = (count) =>
  count < 1e6 ? `${Math.ceil(count / 1e3)} kB` : `${number(Math.round(count / 1e5) / 10)} MB`;
export const seconds = (count) => (count < 0.1 ? "under 0.1 s" : `${count.toFixed(1)} s`);

export const modelTitle = (model) =>
  model.aliases.join(", ") || model.modes.map((mode) => mode.name).join(" × ");
export const datasetTitle = (dataset) => dataset.name ?? dataset.id;
export const kindAndRank = ({ kind, rank }) => `${kind}, rank ${[rank].flat().join(" × ")}`;

/** `spread` is a difference that must show, such as the width of the value's interval. */
export function number(value, spread = 0) {
  if (value == null) return "";
  const size = Math.abs(value);
  if (size === 0) return "0";
  const power = (figure) => Math.floor(Math.log10(Math.abs(figure)));
  const digits = (least) => Math.min(Math.max(spread ? power(size) - power(spread) + 2 : 0, least), 15);
  if (size < 1e-3 || size >= 1e15) return value.toExponential(digits(2) - 1);
  if (size >= 1e10) return compact(value, digits(4));
  return value.toLocaleString("en", { maximumSignificantDigits: digits(Math.max(power(size) + 1, 4)) });
}

/** A time loses its T and its zero seconds. */
export const shown = (label) =>
  String(label).replace(/^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d):00(?![.\d])/, "$1 $2");

export function clipped(label, length = 22) {
  const text = shown(label);
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

const NAME_RULE = "use up to 128 letters, digits, '.', '_' or '-', and begin with a letter or a digit";

/** The API speaks to programs. This drops its advice on calls, and names a field by `titleOf` its box. */
export function plain(detail, titleOf) {
  const quoted = (name) => titleOf(name) && `“${titleOf(name)}”`;
  return detail
    .replace(/String should match pattern '\^\[A-Za-z0-9\]\S*'/g, NAME_RULE)
    .replace(/; [^;]*(\b(GET|PUT|POST|DELETE) \/v1|against \/docs|"unknown": "error")[^;]*/g, "")
    .replace(/Value error, /g, "")
    .replace(/(^|; )([\w.[\]-]+): /g, (_, start, path) => {
      const names = path.split(/[.[\]]+/).filter(Boolean);
      const title = names.toReversed().map(titleOf).find(Boolean);
      return start + (title ? `${title}: ` : /^[a-z_]+$/.test(path) || names.length > 1 ? "" : `${path}: `);
    })
    .replace(/`([a-z_]+)`/g, (text, name) => quoted(name) ?? text)
    .replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
}
