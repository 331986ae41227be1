// A model's page: its verdict, and a tab for each view.

import { link, reload } from "../address.js";
import { json, path } from "../api.js";
import { button, card, fill, h, heading, note, panel } from "../dom.js";
import { Tensor } from "../tensor.js";
import { findings, warnings } from "../verdict.js";
import { anomaliesView } from "../views/anomalies.js";
import { compareView } from "../views/compare.js";
import { factorsView } from "../views/factors.js";
import { forecastView } from "../views/forecast.js";
import { gapsView } from "../views/gaps.js";
import { incidentsView } from "../views/incidents.js";
import { manageView } from "../views/manage.js";
import { predictView } from "../views/predict.js";
import { recommendView, similarView } from "../views/rankings.js";
import { sliceView } from "../views/slice.js";
import { validationView } from "../views/validation.js";
import { modelTitle, shape } from "../words.js";

const VIEWS = new Map([
  ["Validation", validationView],
  ["Slice", sliceView],
  ["Gaps", gapsView],
  ["Forecast", forecastView],
  ["Incidents", incidentsView],
  ["Anomalies", anomaliesView],
  ["Predict", predictView],
  ["Recommend", recommendView],
  ["Similar", similarView],
  ["Factors", factorsView],
  ["Compare", compareView],
  ["Manage", manageView],
]);

let current = null; // its labels serve every tab

export async function modelPage(name, signal, tab) {
  const model = await json(path("models", name), { signal });
  if (current?.model.id !== model.id) current = new Tensor(model);
  const tensor = Object.assign(current, { model });
  const titles = [...VIEWS.keys()];
  const open = titles.find((title) => title.toLowerCase() === tab) ?? titles[0];
  const tabs = titles.map((title) =>
    h(
      "a",
      { href: link("models", name, title.toLowerCase()), ariaCurrent: title === open ? "page" : null },
      title,
    ),
  );
  const view = panel(() => VIEWS.get(open)(tensor));
  view.refresh();
  if (document.activeElement.closest(".tabs")) setTimeout(() => tabs[titles.indexOf(open)].focus());
  return [
    heading(modelTitle(model), `${shape(model.modes)} · ${model.id}`),
    movedNote(name, model, signal),
    verdict(model),
    card(null, h("div.tabs", tabs), view),
  ];
}

function verdict(model) {
  const all = [...findings(model), ...warnings(model).map((text) => ({ text, good: false }))];
  return h(
    "ul.findings",
    { ariaLabel: "Verdict" },
    all.map(({ text, good }) => h(good ? "li.good" : "li.poor", text)),
  );
}

function movedNote(name, model, signal) {
  const area = h("div.stack");
  const check = ({ detail: aliases }) => {
    const moved = aliases.some((alias) => alias.name === name && alias.model !== model.id);
    if (moved === area.hasChildNodes()) return;
    const text = `${name} now points at another model. This page and its commands still use the one above. `;
    fill(area, moved && note(text, button("Show the new one", reload, "link")));
  };
  addEventListener("aliases", check, { signal });
  return area;
}
