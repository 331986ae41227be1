// The best labels for a user, and the labels most like another.

import { choice } from "../address.js";
import { asking, h, input, note, panel, select } from "../dom.js";
import { attributeFilters, historyEditor, labelPickers } from "../pickers.js";
import { figure, table } from "../table.js";
import { shown } from "../words.js";
import { unknownNote } from "./predict.js";

const SHOWN_ATTRIBUTES = 3;
const HISTORY =
  "What was taken or rated lately, oldest first. It counts for this answer alone, and serves a new user too.";

export const recommendView = (tensor) => ranking(tensor, "Mode to rank", recommendations);
export const similarView = (tensor) => ranking(tensor, "Mode", neighbours);

/** `view(tensor, mode, showControls)` makes all that depends on the mode. */
function ranking(tensor, title, view) {
  const [first, second = first] = tensor.others(tensor.time); // tables tend to say who, then what, then how
  const mode = select(tensor.modes, tensor.roles?.item ?? second);
  const rest = h("div.group");
  const body = panel(() => view(tensor, mode.value, (controls) => rest.replaceChildren(controls)));
  const [controls] = asking(body, choice(title, mode, "mode"));
  return [h("div.controls", controls, rest), body];
}

const howMany = () => input({ type: "number", min: 1, max: 100, required: true, value: 10 });

async function recommendations(tensor, mode, showControls) {
  const others = tensor.others(mode);
  const user = others.find((other) => other === tensor.roles?.user) ?? others[0];
  const given = await labelPickers(tensor, others, { blank: "any", filled: [user] });
  const filters = attributeFilters(await tensor.first(mode));
  const history = await historyEditor(tensor, tensor.others(user), HISTORY, () => answer.refresh());
  const k = howMany();
  const [unseen, explain] = [0, 1].map(() => input({ type: "checkbox", checked: Boolean(tensor.roles) }));
  const answer = panel(async (signal) => {
    const body = {
      mode,
      given: Object.fromEntries(given.chosen()),
      k: Number(k.value),
      exclude_seen: unseen.checked,
      ...(explain.checked && { explain: true }),
      ...filters.where(),
      ...(history.cells.length > 0 && { history: history.cells }),
    };
    const { items, unknown } = await tensor.post("recommend", body, signal);
    const columns = [
      items[0]?.value != null && figure("Expected value", (item) => item.value),
      body.explain && ["Because of", (item) => item.because.map(({ label }) => shown(label)).join(", ")],
    ];
    return [
      !body.history && unknownNote(unknown),
      items.length
        ? await ranked(tensor, mode, items, columns, signal)
        : note(`No ${mode} is left: all were seen, or filtered out.`),
      tensor.commands(["recommend", body]),
    ];
  });
  const fields = [
    given.fields,
    filters.fields,
    choice("How many", k, "k"),
    choice("Leave out those seen", unseen, "exclude_seen"),
    choice("Say why", explain, "explain"),
  ];
  showControls(asking(answer, fields, h("button.primary", "Recommend"))[0]);
  return [history.element, answer];
}

async function neighbours(tensor, mode, showControls) {
  const subject = await labelPickers(tensor, [mode]);
  const filters = attributeFilters(await tensor.first(mode));
  const k = howMany();
  const answer = panel(async (signal) => {
    const body = { mode, label: subject.chosen()[0][1], k: Number(k.value), ...filters.where() };
    const { items } = await tensor.post("similar", body, signal);
    return [
      items.length ? await ranked(tensor, mode, items, [], signal) : note(`There is no other such ${mode}.`),
      h("p.quiet", "A score of 1 means that the model expects the very same values of both."),
      tensor.commands(["similar", body]),
    ];
  });
  showControls(
    asking(
      answer,
      subject.fields,
      filters.fields,
      choice("How many", k, "k"),
      h("button.primary", "Find"),
    )[0],
  );
  return answer;
}

/** Each label stands beside its first attributes, which often say what an id does not. */
async function ranked(tensor, mode, items, further, signal) {
  const names = (await tensor.first(mode)).attributes.slice(0, SHOWN_ATTRIBUTES).map(({ name }) => name);
  const known = names.length
    ? (
        await tensor.labels(
          mode,
          items.map(({ label }) => ["label", label]),
          signal,
        )
      ).items
    : [];
  const attributes = new Map(known.map((item) => [String(item.label), item.attributes]));
  const spread = (items[0].score - items.at(-1).score) / items.length;
  const columns = [
    [mode, (item) => item.label],
    ...names.map((name) => [name, (item) => [attributes.get(String(item.label))[name]].flat().join(", ")]),
    ...further.filter(Boolean),
    figure(
      "Score",
      (item) => item.score,
      () => spread,
    ),
  ];
  return table(columns, items);
}
