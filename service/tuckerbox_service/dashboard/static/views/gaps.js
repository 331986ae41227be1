// One series, with its gaps filled.

import { choice } from "../address.js";
import { band, lineChart, trace } from "../charts.js";
import { asking, h, input, note, panel, select, suggestions } from "../dom.js";
import { labelPickers } from "../pickers.js";
import { MOST_LABELS } from "../tensor.js";
import { counted } from "../words.js";

const SHOWN = 170;

export async function gapsView(tensor) {
  if (tensor.isImplicit)
    return h("p.quiet", "A log of events has no gaps to fill. Recommend ranks what has not been seen yet.");
  const along = select(tensor.modes, (await tensor.axes())[0]);
  const rest = h("div.group");
  const body = panel(() => series(tensor, along.value, rest));
  const [controls] = asking(body, choice("Along", along, "along"));
  return [h("div.controls", controls, rest), body];
}

/** Null if there is none, or if the series is too long to search. */
async function lastGap(tensor, mode, fixed, signal) {
  if (tensor.size(mode) > MOST_LABELS) return null;
  return (await tensor.completed(fixed, signal, ["only", "missing"])).at(-1)?.[mode] ?? null;
}

/** Fills `area` with what this mode leaves to choose. */
async function series(tensor, mode, area) {
  const fixed = await labelPickers(tensor, tensor.others(mode));
  const around = input({ placeholder: "the last gap" });
  const answer = panel(async (signal) => {
    const middle = around.value || (await lastGap(tensor, mode, fixed.chosen(), signal));
    const axis = await (middle === null
      ? tensor.last(mode, SHOWN, signal)
      : tensor.around(mode, middle, SHOWN, signal));
    const cells = await tensor.along(axis, fixed.chosen(), signal, ["level", 0.9]);
    // A gap's band reaches to the values beside it, whose own interval has no width.
    const isFilled = (n) => cells[n]?.observed === false;
    const touchesGap = (n) => isFilled(n) || (axis.spacing && (isFilled(n - 1) || isFilled(n + 1)));
    const filled = cells.map((cell, n) => (touchesGap(n) ? { ...cell, mean: cell.value } : null));
    const gaps = cells.filter((cell) => !cell.observed).length;
    const observed = cells.map((cell) => (cell.observed ? cell.value : null));
    return [
      gaps === cells.length && note("None of these cells has a value, so all are inferred from other cells."),
      lineChart(`Gaps along ${mode}`, axis, [trace("observed", observed), ...band("filled in", filled)]),
      h(
        "p.quiet",
        `${counted(gaps, "gap")} among these ${cells.length} cells. Slice shows where gaps lie, and Manage downloads them, filled.`,
      ),
    ];
  });
  const centre = tensor.size(mode) > SHOWN && [
    choice(`Around ${mode}`, around, `around.${mode}`),
    suggestions(around, (await tensor.first(mode)).labels),
  ];
  area.replaceChildren(asking(answer, fixed.fields, centre)[0]);
  return answer;
}
