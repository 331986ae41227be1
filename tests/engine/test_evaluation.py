"""`evaluate` against pandas, on the answers of `impute` and `recommend`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tuckerbox import local
from tuckerbox.errors import InvalidInput
from tuckerbox.evaluation import rankings, values
from tuckerbox.evaluation.comparison import Figure, standard_error

CP = {"kind": "cp", "rank": 2, "max_sweeps": 20}
RANDOM = np.random.default_rng(0)


def grid(**labels):
    return pd.MultiIndex.from_product(labels.values(), names=[*labels]).to_frame(index=False)


def errors(truth, guess):
    gaps = np.asarray(truth) - np.asarray(guess)
    return {"rmse": pytest.approx(np.mean(gaps**2) ** 0.5), "mae": pytest.approx(np.abs(gaps).mean())}


def served(model, cells, level=0.9):
    said = local.impute(model, cells, level)
    covered = said.value.between(said.lower, said.upper).mean()
    return errors(said.value, said["mean"]) | {"coverage": pytest.approx(covered)}


def part(found, names=("rmse", "mae")):
    return {name: found[name] for name in names}


@pytest.fixture(scope="module")
def table():
    cells = grid(site=[f"s{n}" for n in range(25)], probe=range(12), unit=["grams", "tons", "wet"])
    signal = np.einsum("ir,jr,kr->ijk", *(RANDOM.normal(size=(n, 2)) for n in (25, 12, 3))).ravel()
    noisy = signal + RANDOM.normal(0, 0.3, len(cells))
    cells["value"] = np.select(
        [cells.unit == "grams", cells.unit == "tons"], [1000 * noisy, noisy], noisy > 0
    )
    hidden = RANDOM.random(len(cells)) < 0.25
    families = {"grams": "gaussian", "tons": "gaussian", "wet": "bernoulli"}
    spec = CP | {"kind": "etf", "likelihood": {"by": "unit", "families": families}}
    fits = (local.fit(cells[~hidden], spec | {"rank": rank}, value="value") for rank in (2, 1))
    return cells[~hidden], cells[hidden], *fits


def test_errors_are_those_of_impute_with_unknown_labels_and_any_order_of_modes(table):
    train, test, model, other = table
    test = pd.concat([test, test[:7].assign(site="new"), train[:5]])
    found = local.evaluate(
        model, test[["unit", "probe", "site", "value"]], against=other, level=0.5, value="value"
    )
    assert (found["cells"], found["held"], found["unknown"]) == (len(test), 5, 7)
    assert "already holds 5" in found["notes"][0]
    names = "rmse", "mae", "coverage"
    assert part(found["figures"], names) == served(model, test, 0.5)
    assert part(found["against"], names) == served(other, test, 0.5)
    assert found["against"]["difference"]["mae"] == found["figures"]["mae"] - found["against"]["mae"]
    by_unit = train.groupby("unit").value
    assert part(found["baselines"]["mean"]) == errors(test.value, test.unit.map(by_unit.mean()))
    said, spread = local.impute(model, test), test.unit.map(by_unit.std(ddof=0))
    assert found["figures"]["scaled_rmse"] == errors(said.value / spread, said["mean"] / spread)["rmse"]
    for unit, rows in test.groupby("unit"):
        assert part(found["slices"][unit]["figures"], names) == served(model, rows, 0.5)
    wet = said[said.unit == "wet"]
    log_loss = -stats.bernoulli.logpmf(wet.value, wet["mean"]).mean()
    assert found["slices"]["wet"]["figures"]["log_loss"] == pytest.approx(log_loss)


def test_a_model_does_not_differ_from_itself_and_one_cell_has_no_standard_error(table):
    _, test, model, _ = table
    same = local.evaluate(model, test, against=model, value="value")["against"]
    assert set(same["difference"].values()) == set(same["standard_error"].values()) == {0}
    assert (
        local.evaluate(model, test[:1], value="value")["baselines"]["mean"]["standard_error"]["mae"] is None
    )


def test_a_large_dataset_is_sampled_but_counted_whole(table, monkeypatch):
    train, _, model, _ = table
    monkeypatch.setattr(values, "MOST_CELLS", 400)
    found = local.evaluate(model, train, value="value")
    assert (found["judged"], found["held"]) == (400, len(train))
    assert found["figures"]["scaled_rmse"] < found["baselines"]["mean"]["scaled_rmse"]


def test_a_dataset_that_does_not_fit_is_refused(table):
    _, test, model, _ = table
    with pytest.raises(InvalidInput, match=r"it has the modes \['site', 'probe'\]"):
        local.evaluate(model, test.drop(columns="unit"), value="value")
    with pytest.raises(InvalidInput, match="absent=implicit"):
        local.evaluate(model, test.assign(value=1), value="value", absent="implicit")


@pytest.mark.parametrize("shared", [0.0, 0.7])
def test_the_standard_error_is_the_spread_over_fresh_datasets(shared):
    rng, (users, items) = np.random.default_rng(1), np.indices((30, 20)).reshape(2, -1)
    shares, differences, stated = np.full(600, 1 / 600), [], []
    for _ in range(300):
        first = rng.normal(size=600)
        second = first + 1 + shared * (rng.normal(size=30)[users] + rng.normal(size=20)[items])
        one, other = (Figure.root_mean_square(each, shares) for each in (first, second))
        differences.append(one.value - other.value)
        stated.append(standard_error(one.parts - other.parts, [users, items]))
    assert 0.85 < np.mean(stated) / np.std(differences) < 1.25


@pytest.fixture(scope="module")
def panel():
    cells = grid(shop=[*"abcdef"], day=pd.date_range("2024-01-01", periods=70))
    rates = np.outer(RANDOM.uniform(0.5, 3, 6), 1.2 + np.sin(np.arange(70) * 2 * np.pi / 7))
    return cells.assign(
        value=RANDOM.poisson(rates.ravel()) + 1.0 * (cells.shop == "a")
    )  # no day is all zeros


TIMED = CP | {"time": {"mode": "day", "seasons": [7]}, "likelihood": "gaussian"}


def check_forecasts(found, model, past, future):
    wide, ahead = past.pivot(index="day", columns="shop", values="value"), future.day - past.day.max()
    assert part(found["figures"], ("rmse", "mae", "coverage")) == served(model, future)
    last_week = [
        wide[shop].iloc[-7 + (days - 1) % 7] for shop, days in zip(future.shop, ahead.dt.days, strict=True)
    ]
    for name, guess in {
        "mean": past.value.mean(),
        "series_mean": future.shop.map(wide.mean()),
        "last_value": future.shop.map(wide.iloc[-1]),
        "seasonal_naive": last_week,
    }.items():
        assert part(found["baselines"][name]) == errors(future.value, guess), name
    assert (found["held"], found["unknown"]) == (0, 0)


def test_future_cells_are_judged_as_forecasts(panel):
    past, future = panel[panel.day < "2024-03-01"], panel[panel.day >= "2024-03-01"]
    model = local.fit(past, TIMED, value="value")
    found = local.evaluate(model, future, value="value")
    check_forecasts(found, model, past, future)
    assert found["figures"] == served(model, future.astype({"day": "category"}))


@pytest.mark.parametrize("listed", [True, False])
def test_unlisted_zeros_are_judged_too(panel, listed, monkeypatch):
    past, future = panel[panel.day < "2024-03-01"], panel[panel.day >= "2024-03-01"]
    monkeypatch.setattr("tuckerbox.planning.plan.Plan.lists_zeros", listed)
    model = local.fit(past[past.value > 0], TIMED, value="value", absent="zero")
    assert model.observations.all_listed == listed
    future = future.assign(value=future.value.mask(future.shop == "c", 0))  # a shop without a single row
    found = local.evaluate(model, future[future.value > 0], value="value", absent="zero")
    check_forecasts(found, model, past, future)


def test_gaps_are_judged_beside_interpolation(panel):
    hidden = RANDOM.random(len(panel)) < 0.2
    found = local.evaluate(
        local.fit(panel[~hidden], TIMED, value="value"), panel[hidden], value="value", modes="shop,day"
    )
    lines = (
        panel.value.mask(hidden).groupby(panel.shop).transform(pd.Series.interpolate, limit_direction="both")
    )
    assert part(found["baselines"]["interpolation"]) == errors(panel.value[hidden], lines[hidden])


def test_series_may_run_along_two_modes(panel):
    slots = panel.assign(day=panel.groupby("shop").cumcount() // 7, slot=panel.day.dt.day_of_week)
    slots = slots[["slot", "shop", "day", "value"]]
    spec = CP | {"time": {"mode": "day", "seasons": []}, "order": ["day", "slot"]}
    past, future = slots[slots.day < 9], slots[slots.day == 9]
    found = local.evaluate(local.fit(past, spec, value="value"), future, value="value")["baselines"]
    assert part(found["seasonal_naive"]) == errors(future.value, past.value[past.day == 8])
    assert part(found["last_value"]) == errors(
        future.value, future.shop.map(past.groupby("shop").value.last())
    )


@pytest.fixture(scope="module")
def log():
    users = RANDOM.integers(60, size=1500)
    items = 2 * (RANDOM.random(1500) ** 2 * 40).astype(int) + users % 2
    rows = pd.DataFrame({"user": users, "item": items, "ts": 1_700_000_000 + 600 * np.arange(1500)})
    strangers = pd.DataFrame({"user": [777, 1], "item": [0, 888], "ts": rows.ts.max()})
    return rows[:1200], pd.concat([rows[1200:], strangers]), local.fit(rows[:1200], CP, timestamp="ts")


def ranking(wanted, lister, k):
    ndcg, recall = [], []
    for user, items in wanted.groupby("user").item.agg(set).items():
        gains = [1 / np.log2(rank + 2) for rank, item in enumerate(lister(user)[:k]) if item in items]
        ndcg.append(sum(gains) / sum(1 / np.log2(rank + 2) for rank in range(min(k, len(items)))))
        recall.append(len(gains) / len(items))
    return pd.DataFrame({"ndcg": ndcg, "recall": recall})


def lister(model, **options):
    return lambda user: [item["label"] for item in local.recommend(model, given={"user": user}, **options)]


def new_to(train, test):
    return test.merge(train[["user", "item"]].drop_duplicates(), how="left", indicator=True).query(
        "_merge == 'left_only'"
    )


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_lists_are_those_of_recommend(log, exclude_seen):
    train, test, model = log
    found = local.evaluate(model, test[["item", "ts", "user"]], 5, exclude_seen=exclude_seen, timestamp="ts")
    wanted = new_to(train, test) if exclude_seen else test
    own = ranking(wanted, lister(model, k=5, exclude_seen=exclude_seen), 5)
    assert (found["figures"], found["users"]) == (pytest.approx(own.mean().to_dict()), len(own))
    counts = train.groupby("item").user.nunique().sort_values(ascending=False, kind="stable").index
    seen = train.groupby("user").item.agg(set).to_dict() if exclude_seen else {}
    popular = ranking(wanted, lambda user: [item for item in counts if item not in seen.get(user, ())], 5)
    assert part(found["baselines"]["popular"], own) == pytest.approx(popular.mean().to_dict())
    assert found["baselines"]["popular"]["standard_error"] == pytest.approx((own - popular).sem().to_dict())
    assert {*found["baselines"]} == {"popular", "popular_now", *["own_items"] * (not exclude_seen)}


def test_many_users_are_sampled_and_training_events_are_no_test(log, monkeypatch):
    train, test, model = log
    monkeypatch.setattr(rankings, "MOST_USERS", 20)
    assert local.evaluate(model, test, exclude_seen=False, timestamp="ts")["users"] == 20
    found = local.evaluate(model, train, timestamp="ts")
    assert (found["held"], found["users"], found["figures"]) == (
        found["cells"],
        0,
        {"ndcg": None, "recall": None},
    )
    again = local.evaluate(model, train, exclude_seen=False, timestamp="ts")
    assert ["flatter" in str(each["notes"]) for each in (found, again)] == [False, True]


def test_ratings_get_both_groups_and_compare_with_a_model_that_only_ranks(log):
    rows = pd.concat(log[:2]).drop_duplicates(["user", "item"]).drop(columns="ts")
    rows["value"] = RANDOM.integers(1, 6, len(rows))
    train, test = rows[:800], rows[800:]
    model = local.fit(train, CP | {"roles": {"user": "user", "item": "item"}}, value="value")
    other = local.fit(train[["item", "user"]], CP, absent="implicit", count=True)
    found = local.evaluate(model, test, against=other, value="value")
    liked = test[test.value >= train.value.mean()]
    assert found["figures"] == served(model, test) | {
        name: pytest.approx(mean) for name, mean in ranking(liked, lister(model), 10).mean().items()
    }
    assert found["against"]["ndcg"] == pytest.approx(ranking(liked, lister(other), 10).ndcg.mean())
    assert "rmse" not in found["against"]
