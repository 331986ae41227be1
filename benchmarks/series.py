"""Gaps and forecasts of real panels through HTTP, beside the baselines of time series, run here."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import data, panels, series_baselines, service, small_tables
from benchmarks.accuracy import described, published_mask
from benchmarks.panels import Panel
from benchmarks.suite import Line, Options, Table, verdict
from tuckerbox.arrays import Floats, Mask

TIME = {"time": {"mode": "t"}}
ORIGINS = 3
HIDDEN_SHARE = 0.1
CLASSICAL = ("naive", "ETS", "Theta")
SUMMED = {"aus_retail": "Industry", "tourism": "Region"}


class Grid:
    """Long rows as a table of series by steps."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.series = rows.groupby(list(rows.columns.drop(["t", "value"]))).ngroup().to_numpy()
        self.steps, self.values = rows.t.to_numpy(), rows.value.to_numpy(float)

    def table(self, kept: Mask) -> Floats:
        table = np.full((self.series.max() + 1, self.steps.max() + 1), np.nan)
        table[self.series[kept], self.steps[kept]] = self.values[kept]
        return table


def hidden_cells(grid: Grid, run: int) -> dict[str, Mask]:
    rng, runs = np.random.default_rng(0), grid.steps // run
    inner = (runs > 0) & (runs < runs.max())
    blackouts = rng.permutation(np.arange(1, runs.max()))[: max(round(HIDDEN_SHARE * runs.max()), 1)]
    outages = rng.random((grid.series.max() + 1, runs.max() + 1)) < HIDDEN_SHARE
    lone = rng.random(len(runs)) < HIDDEN_SHARE
    return {
        "random": lone,
        "outages": outages[grid.series, runs] & inner,
        "blackouts": np.isin(runs, blackouts),
    }


def gaps(panel: Panel, options: Options) -> Iterator[Line]:
    rows, server = panel.load(options.data), service.tuckerbox()
    grid = Grid(rows)
    for name, hidden in hidden_cells(grid, min(panel.horizon, 24)).items():
        fitted, table = server.fit(server.upload(rows[~hidden]), options.spec_over(TIME)), grid.table(~hidden)
        answers, cells = server.impute(fitted.model, rows[hidden]), (grid.series[hidden], grid.steps[hidden])
        spread = pd.DataFrame(table).std(axis=1).replace(0, np.nan).to_numpy()[cells[0]]
        guesses = {
            peer: filled[cells] for peer, filled in series_baselines.imputations(table, panel.seasons).items()
        }
        errors = {
            peer: np.nanmean(((guess - grid.values[hidden]) / spread) ** 2) ** 0.5
            for peer, guess in (guesses | {"": answers["mean"].to_numpy()}).items()
        }
        yield [
            name,
            *_beside(errors.pop(""), errors),
            _covered(answers, grid.values[hidden]),
            *described(fitted),
        ]


def forecasts(panel: Panel, options: Options) -> Iterator[Line]:
    rows, server, period = panel.load(options.data), service.tuckerbox(), max(panel.seasons, default=1)
    grid, scaled, judged = Grid(rows), [], []
    for origin in rows.t.max() + 1 - panel.horizon * np.arange(ORIGINS, 0, -1):
        kept, hidden = grid.steps < origin, rows.t.between(origin, origin + panel.horizon - 1).to_numpy()
        fitted, past = (
            server.fit(server.upload(rows[kept]), options.spec_over(TIME)),
            grid.table(kept)[:, :origin],
        )
        judged.append(server.impute(fitted.model, rows[hidden]).assign(value=grid.values[hidden]))
        cells = grid.series[hidden], grid.steps[hidden] - origin
        guesses = {
            peer: ahead[cells]
            for peer, ahead in series_baselines.forecasts(past, panel.seasons, panel.horizon).items()
        }
        unit = (
            pd.DataFrame(np.abs(past[:, period:] - past[:, :-period]))
            .mean(axis=1)
            .replace(0, np.nan)
            .to_numpy()[cells[0]]
        )
        scaled.append(
            pd.DataFrame(guesses | {"": judged[-1]["mean"]})
            .sub(grid.values[hidden], axis=0)
            .abs()
            .div(unit, axis=0)
        )
    errors, answers = pd.concat(scaled).mean().to_dict(), pd.concat(judged)
    found = errors.pop("")
    classical = found / min(errors[peer] for peer in CLASSICAL)
    yield [*_beside(found, errors), classical, _covered(answers, answers.value), *described(fitted)]


def totals(name: str, options: Options) -> Iterator[Line]:
    panel, server, judged = panels.NAMED[name], service.tuckerbox(), []
    rows = panel.load(options.data)
    sums = rows.groupby(list(rows.columns.drop([SUMMED[name], "value"]))).value.sum().reset_index()
    for origin in rows.t.max() + 1 - panel.horizon * np.arange(ORIGINS, 0, -1):
        model = server.fit(server.upload(rows[rows.t < origin]), options.spec_over(TIME)).model
        results = server.ask(model, "forecast", steps=panel.horizon, sum_over=[SUMMED[name]])["results"]
        judged.append(pd.DataFrame([result["cell"] | result for result in results]).merge(sums))
    answers = pd.concat(judged)
    yield [SUMMED[name], _covered(answers, answers.value)]


def published(split: Callable[[Options], data.Split], target: float, options: Options) -> Iterator[Line]:
    (train, test), server = split(options), service.tuckerbox()
    fitted = server.fit(server.upload(train), options.spec_over())
    answers = server.impute(fitted.model, test)
    error = float(np.sqrt(np.mean((answers["mean"] - test.value.to_numpy()) ** 2)))
    yield [error, target, verdict(error <= target), _covered(answers, test.value), *described(fitted)]


def car_parks(mask: str, options: Options) -> data.Split:
    return published_mask(mask)(data.load("birmingham", options))


def _beside(found: float, errors: dict[str, float]) -> Line:
    best = min(errors, key=errors.__getitem__)
    return [float(found), f"{errors[best]:.4g}, {best}", float(found / errors[best])]


def _covered(answers: pd.DataFrame, values: Floats | pd.Series) -> str:
    inside = (answers.lower.to_numpy() <= np.asarray(values)) & (
        np.asarray(values) <= answers.upper.to_numpy()
    )
    return f"{inside.mean():.1%}"


AIR = {"air quality": Panel(small_tables.air_quality("2005-02-14", 672), "ts", (24,), 24)}
CHOSEN = ["90% covers", "job s", "chosen"]
TABLES = [
    Table(
        "published_gaps",
        "With no spec.",
        ["RMSE", "target", "", *CHOSEN],
        {
            "guangzhou_small": partial(
                published, lambda options: data.split(data.load("guangzhou_small", options)), 2.5
            ),
            "birmingham rm30": partial(published, partial(car_parks, "train_rm30"), 8.2),
            "birmingham nm30": partial(published, partial(car_parks, "train_nm30"), 50.0),
        },
    ),
    Table(
        "gaps",
        "RMSE in each series' standard deviations, with a tenth hidden. The spec names the time mode.",
        ["hidden", "Tuckerbox", "best baseline", "ratio", *CHOSEN],
        {name: partial(gaps, panel) for name, panel in (AIR | panels.DEVELOPMENT | panels.FURTHER).items()},
    ),
    Table(
        "forecasts",
        "MASE over three origins. The spec names the time mode, and the baselines are given the seasons.",
        ["Tuckerbox", "best baseline", "ratio", "over the best of naive, ETS and Theta", *CHOSEN],
        {
            name: partial(forecasts, panel)
            for name, panel in (panels.NAMED | panels.DEVELOPMENT | panels.FURTHER).items()
        },
    ),
    Table(
        "totals",
        "Of forecasts, over three origins.",
        ["summed over", "90% covers"],
        {name: partial(totals, name) for name in SUMMED},
    ),
]
