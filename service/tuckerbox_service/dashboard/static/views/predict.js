// One cell's value and interval, and how odd a given value would be.

import { choice } from "../address.js";
import { asking, h, input, note, panel, tile } from "../dom.js";
import { historyEditor, labelPickers } from "../pickers.js";
import { listed, number } from "../words.js";

const HISTORY =
  "Values that the model has not seen, which count for this answer alone. An empty box takes the label above.";
const PREFERENCE = "In a log of events a value is no count, but a preference from about 0 to about 1.";

export const unknownNote = (modes) =>
  modes.length > 0 && note(`The model has not seen this ${listed(modes)}, so it answers for a typical one.`);

export async function predictView(tensor) {
  const cell = await labelPickers(tensor, tensor.modes);
  const history = await historyEditor(tensor, tensor.modes, HISTORY, () => answer.refresh());
  const value = input({ type: "number", step: "any", placeholder: "optional" });
  const answer = panel(async (signal) => {
    const labels = Object.fromEntries(cell.chosen());
    const past = history.cells.length > 0 && {
      history: history.cells.map((each) => ({ ...labels, ...each })),
    };
    const calls = [["impute", { cells: [labels], ...past }]];
    if (value.value !== "")
      calls.push(["score", { cells: [{ ...labels, value: Number(value.value) }], ...past }]);
    const answers = await Promise.all(calls.map(([query, body]) => tensor.post(query, body, signal)));
    const [{ mean, sd, lower, upper, unknown }, scored] = answers.map(({ results }) => results[0]);
    const tiles = [
      tile("Expected value", number(mean, sd), `standard deviation ${number(sd)}`),
      tile("90% interval", `${number(lower, sd)} to ${number(upper, sd)}`, "for a new observation"),
      scored && tile("Anomaly score", number(scored.score), `p = ${number(scored.p_value)}`),
    ];
    const remark = tensor.isImplicit && h("p.quiet", PREFERENCE);
    return [!past && unknownNote(unknown), h("div.tiles", tiles), remark, tensor.commands(...calls)];
  });
  const [controls] = asking(
    answer,
    cell.fields,
    choice("Value to judge", value, "judged"),
    h("button.primary", "Predict"),
  );
  return [controls, history.element, answer];
}
