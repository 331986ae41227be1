// Two modes as a heat map: what was observed, beside the same with its gaps filled.

import { choice } from "../address.js";
import { asking, h, input, panel, select } from "../dom.js";
import { heatMaps, isFlat } from "../heat.js";
import { labelPickers } from "../pickers.js";
import { whole } from "../words.js";

const PAGE = { rows: 60, columns: 200 };
const PAGE_IF_FLAT = 800;

export async function sliceView(tensor) {
  const [columns, rows] = (await tensor.axes()).slice(0, 2).map((mode) => select(tensor.modes, mode));
  const rest = h("div.group");
  const body = panel(() => {
    rest.replaceChildren();
    if (rows.value === columns.value) throw new Error("Choose two different modes.");
    return slicer(tensor, rows.value, columns.value, rest);
  });
  const [controls] = asking(body, choice("Rows", rows, "rows"), choice("Columns", columns, "columns"));
  return [h("div.controls", controls, rest), body];
}

/** Fills `area` with what these two modes leave to choose. */
async function slicer(tensor, rowMode, columnMode, area) {
  const fixed = await labelPickers(tensor, tensor.others(rowMode, columnMode));
  const across = isFlat(tensor.size(rowMode)) ? PAGE_IF_FLAT : PAGE.columns;
  const pagers = [pager(tensor, rowMode, PAGE.rows), pager(tensor, columnMode, across)];
  const maps = panel(async (signal) => {
    const [rows, columns] = await Promise.all(pagers.map(({ axis }) => axis(signal)));
    const cells = await tensor.completed(
      [...fixed.chosen(), ...[rows, columns].flatMap(tensor.only)],
      signal,
    );
    return heatMaps(cells, rows, columns, [rowMode, columnMode].includes(tensor.by) ? tensor.by : null);
  });
  area.replaceChildren(
    asking(
      maps,
      fixed.fields,
      pagers.map(({ field }) => field),
    )[0],
  );
  return maps;
}

/** Pages are of one length, near the `usual` one, so that the last is never a sliver. */
function pager(tensor, mode, usual) {
  const limit = Math.ceil(tensor.size(mode) / Math.max(Math.round(tensor.size(mode) / usual), 1));
  const pages = Math.ceil(tensor.size(mode) / limit);
  const page = input({ type: "number", min: 1, max: pages, required: true, value: 1 });
  const offset = () => (Math.min(Math.max(Math.floor(page.value), 1), pages) - 1) * limit;
  return {
    field: pages > 1 && choice(`Page of ${mode}, of ${whole(pages)}`, page, `page.${mode}`),
    axis: (signal) => tensor.labels(mode, { offset: offset(), limit }, signal),
  };
}
