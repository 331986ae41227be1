// This model beside another, and both on a dataset that they have not seen.

import { choice, link } from "../address.js";
import { json, list, path } from "../api.js";
import { asking, button, h, input, note, panel, select } from "../dom.js";
import { figure, table } from "../table.js";
import { findings, warnings } from "../verdict.js";
import {
  bytes,
  datasetTitle,
  kindAndRank,
  modelTitle,
  number,
  percent,
  seconds,
  shape,
  when,
  whole,
} from "../words.js";

const BASELINES = {
  mean: "the mean",
  label_means: "each label's mean",
  zero: "zero",
  series_mean: "the series' mean",
  last_value: "the last value",
  interpolation: "interpolation",
  seasonal_naive: "the last season",
  popular: "the most popular",
  popular_now: "the most popular lately",
  own_items: "the user's own items",
};
const FIGURES = {
  rmse: "RMSE",
  scaled_rmse: "Scaled RMSE",
  mae: "MAE",
  coverage: "Within the 90% interval",
  log_loss: "Log loss",
  ndcg: "NDCG@10",
  recall: "Recall@10",
};

export async function compareView(tensor) {
  const { model } = tensor;
  const [models, datasets] = await Promise.all(
    ["models", "datasets"].map(async (kind) => (await list(kind, { limit: 1000 })).items),
  );
  const names = (record) => JSON.stringify(record.modes.map(({ name }) => name).sort());
  const alike = models.filter((each) => each.id !== model.id && names(each) === names(model));
  const other = select(
    [
      ["", "none"],
      ...alike.map((each) => [
        each.id,
        `${modelTitle(each)}: ${kindAndRank(each.spec)}, ${when(each.created_at)}`,
      ]),
    ],
    model.parent ?? alike[0]?.id,
  );
  const fitting = datasets.filter((each) => !each.features_of && names(each) === names(model));
  const dataset = select([
    ["", "none"],
    ...fitting.map((each) => [each.id, `${datasetTitle(each)}, ${when(each.created_at)}`]),
  ]);
  const answer = panel(async (signal) => {
    const against = other.value && (await json(path("models", other.value), { signal }));
    const body = { dataset: dataset.value, ...(against && { against: against.id }) };
    return [
      dataset.value
        ? [evaluation(await tensor.post("evaluate", body, signal)), tensor.commands(["evaluate", body])]
        : h("p.quiet", "Choose or upload later data, to measure the model beside simple methods."),
      against
        ? sideBySide(model, against)
        : alike.length === 0 && h("p.quiet", "No other model has these modes."),
    ];
  });
  const picker = input({ type: "file", ariaLabel: "Test file", hidden: true });
  const uploading = panel(async () => {
    const body = new FormData();
    body.append("file", picker.files[0]);
    picker.value = "";
    const stored = await json(path("datasets"), { body });
    dataset.append(h("option", { value: stored.id, selected: true }, datasetTitle(stored)));
    dataset.dispatchEvent(new Event("change", { bubbles: true }));
  });
  picker.onchange = () => uploading.refresh();
  const fields = [
    choice("Other model", other, "against"),
    choice("Test on", dataset, "dataset"),
    button("Upload a file", () => picker.click()),
  ];
  const [controls] = asking(answer, fields);
  return [controls, picker, uploading, answer];
}

function sideBySide(model, other) {
  const rows = [
    ["Model", (each) => h("a", { href: link("models", each.id) }, each.aliases.join(", ") || each.id)],
    [
      "Verdict",
      (each) => [...findings(each).map(({ text }) => text), ...warnings(each)].map((text) => h("p", text)),
    ],
    ["Kind", (each) => kindAndRank(each.spec)],
    ["Shape", (each) => shape(each.modes)],
    ["Values", (each) => whole(each.observed)],
    ["Error on unseen values", (each) => number(each.validation?.rmse)],
    ["Quality of its lists", (each) => number(each.ranking?.ndcg)],
    ["Fitted in", (each) => seconds(each.convergence.seconds)],
    ["Size", (each) => bytes(each.bytes)],
    ["Created", (each) => when(each.created_at)],
  ].filter(([, of]) => of(model) || of(other));
  const columns = [
    ["", ([title]) => title],
    ["This model", ([, of]) => of(model)],
    ["The other model", ([, of]) => of(other)],
  ];
  return [
    h("div.whole", table(columns, rows)),
    h(
      "p.quiet",
      "Each model was measured on cells of its own, so only a test on one dataset tells which is better.",
    ),
  ];
}

function evaluation({ figures, baselines, against, notes }) {
  const rivals = [
    ...(against ? [["the other model", against]] : []),
    ...Object.entries(baselines).map(([name, own]) => [BASELINES[name] ?? name, own]),
  ];
  const columns = [
    ["Method", ([name]) => name],
    ...Object.entries(FIGURES)
      .filter(([name]) => figures[name] != null)
      .map(([name, title]) =>
        name === "coverage"
          ? [title, ([, own]) => (own[name] != null ? percent(own[name]) : ""), "number"]
          : figure(title, ([, own]) => own[name]),
      ),
    ["Verdict", ([, own]) => judged(own)],
  ];
  return [notes.map((text) => note(text)), table(columns, [["this model", figures], ...rivals])];
}

/** A difference of under two standard errors may well be luck. */
function judged({ difference = {}, standard_error: errors }) {
  const name = ["ndcg", "scaled_rmse", "rmse"].find((each) => difference[each] != null);
  if (!name) return "";
  if (Math.abs(difference[name]) <= 2 * (errors[name] ?? Infinity)) return "no clear difference";
  const gain = name === "ndcg" ? difference[name] : -difference[name];
  return `this model is ${gain > 0 ? "better" : "worse"}`;
}
