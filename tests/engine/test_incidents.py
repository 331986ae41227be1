"""Incidents and joint scores, on planted faults."""

import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import signal

from tuckerbox import fitting, local
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.queries import incidents as watching
from tuckerbox.queries import joint as jointly
from tuckerbox.queries.monitor.panel import Panel, quantiles
from tuckerbox.queries.monitor.peers import Peers
from tuckerbox.spec import parse_spec

ROUGH = {"kind": "bayesian_cp", "rank": 2, "max_sweeps": 4, "members": 2, "order": []}
TIME = {"time": {"mode": "t", "seasons": [24]}}
NOISE = 0.3


def sensors(count=7, steps=400, seed=1):
    """Each follows the same day and the same weather, in its own measure."""
    rng = np.random.default_rng(seed)
    weather = signal.lfilter([0.44], [1, -0.9], rng.standard_normal((2, steps)))
    weather[0] += 1.5 * np.sin(np.arange(steps) * np.pi / 12)
    return 20 + rng.normal([1, 0], 0.4, (count, 2)) @ weather + rng.normal(0, NOISE, (count, steps))


def cells(values, first=0, absent="missing", times=None):
    times = pa.array(range(first, first + values.shape[1]) if times is None else times)
    listed = values != 0 if absent == "zero" else ~np.isnan(values)
    modes = Mode("s", pa.array(range(len(values)))), Mode("t", times)
    return Observations.from_cells(modes, np.array(listed.nonzero()), values[listed], absent)


def fit(values, spec=TIME, **options):
    return fitting.fit(cells(values, **options), parse_spec(ROUGH | spec), threads=1)


def found(model, **query):
    items = local.incidents(model, **query)
    return sorted((item["cell"]["s"], item["kind"], item["start"], item["end"]) for item in items)


def rows(values, first):
    series, steps = np.indices(values.shape).reshape(2, -1)
    return pd.DataFrame({"s": series, "t": first + steps, "value": values.ravel()})


def joint(model, values, first, field="p_value"):
    return local.score(model, rows(values, first), joint=True)[field].to_numpy().reshape(values.shape)


@pytest.fixture(scope="module")
def faulty():
    values = sensors()
    values[1, 100] += 4
    values[2, 200:224] -= 4
    values[3, 380:] = values[3, 380]
    values[4, 300] = 9999
    values[np.random.default_rng(0).random(values.shape) < 0.1 * (np.arange(7) > 4)[:, None]] = np.nan
    return fit(values)


@pytest.fixture(scope="module")
def healthy():
    return fit(sensors()[:, :376])


def test_each_fault_is_one_item_that_names_its_series(faulty):
    planted = [(1, "spike", 100, 100), (2, "shift", 200, 223), (3, "stuck", 380, 399), (4, "spike", 300, 300)]
    assert found(faulty) == planted
    items = {item["cell"]["s"]: item for item in local.incidents(faulty)}
    assert [series for series in items if items[series]["ongoing"]] == [3]
    assert [*items] == sorted(items, key=lambda series: items[series]["p_value"])
    for series, item in items.items():
        assert item["expected"] == pytest.approx(sensors()[series, item["peak"]], abs=5 * NOISE)


def test_filters_pick_among_the_same_incidents(faulty):
    every = found(faulty)
    assert found(faulty, since=223, until=300) == [every[1], every[3]]
    assert found(faulty, since=224, until=299.5) == []
    assert found(faulty, where={"s": [0, 2], "t": 210}) == [every[1]]
    assert local.incidents(faulty, 2) == local.incidents(faulty)[:2]
    assert {item["cell"]["t"] for item in local.anomalies(faulty, since=5, until=7)} == {5, 6, 7}
    for query, message in (
        ({"since": "soon"}, "since: 'soon' is no time"),
        ({"since": 9, "until": 8}, "after"),
    ):
        with pytest.raises(InvalidInput, match=message):
            local.incidents(faulty, **query)


def test_a_date_lasts_all_day_and_needs_no_fitted_time():
    values, hours = sensors(), [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(400)]
    values[1, 100] += 5
    model = fit(values, {}, times=hours)
    spike = [(1, "spike", hours[100], hours[100])]
    assert found(model, since="2024-01-05", until="2024-01-05") == spike
    assert found(model, until="2024-01-05T03:59") == found(model, since="2024-01-06") == []
    with pytest.raises(InvalidInput, match="no time mode"):
        local.incidents(fit(values, {}))


def test_loggers_that_are_seconds_apart_are_peers():
    values, rng = sensors(), np.random.default_rng(0)
    values[2, 390:] += 2.5
    table = rows(values, 0)
    seconds = 600 * table.t + rng.integers(0, 5, len(table))
    table["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    [item] = local.incidents(local.fit(table, ROUGH | TIME, modes=["s", "t"]))
    assert (item["cell"], item["start"], item["ongoing"]) == ({"s": 2}, table.t[2 * 400 + 390], True)
    assert item["expected"] == pytest.approx(item["value"] - 2.5, abs=4 * NOISE)


def test_a_shift_stays_flagged_while_updates_absorb_it(healthy):
    values, model = sensors(), healthy
    values[2, 376:] += 3 * values[2].std()
    for step in range(376, 400):
        assert np.flatnonzero(joint(model, values[:, [step]], step) < 1e-4).tolist() == [2]
        model = fitting.update(model, cells(values[:, [step]], step), threads=1)
        [item] = local.incidents(model, since=370)
        assert (item["cell"], item["start"], item["end"], item["ongoing"]) == ({"s": 2}, 376, step, True)


def test_two_faults_at_once_do_not_vouch_for_each_other(healthy):
    new = sensors()[:, 376:]
    new[[1, 4]] += 4
    assert (joint(healthy, new, 376) < 1e-4).sum(axis=1).tolist() == [0, 24, 0, 0, 24, 0, 0]


def test_series_that_merely_wander_are_no_peers():
    assert len(found(fit(np.random.default_rng(0).standard_normal((100, 200)).cumsum(axis=1)))) <= 1


def test_a_permanent_change_becomes_the_new_normal():
    values = sensors(steps=424)
    values[2, 200:] += 4
    model = fit(values[:, :400])
    [item] = local.incidents(model)
    assert (item["cell"], item["kind"], item["start"], item["ongoing"]) == ({"s": 2}, "shift", 200, False)
    assert joint(model, values[:, 400:], 400).min() > 1e-4
    values[2, 410] -= 4  # the old level is now a fault
    assert np.argwhere(joint(model, values[:, 400:], 400) < 1e-4).tolist() == [[2, 10]]


def test_joint_scores_use_the_other_series_and_are_calibrated(healthy):
    values = sensors(steps=2000)
    model, new = fit(values[:, :1000]), values[:, 1000:]
    assert (joint(model, new, 1000, "expected") - new).std() < 1.4 * NOISE
    assert 0.035 < (joint(model, new, 1000) < 0.05).mean() < 0.065
    twice = pd.concat([rows(new[:, :1], 1000)] * 2)
    with pytest.raises(InvalidInput, match=r"cells\[7\].*one value"):
        local.score(healthy, twice, joint=True)
    stranger = pd.DataFrame({"s": [99], "t": [376], "value": [20.0]})
    assert local.score(healthy, stranger, joint=True).equals(local.score(healthy, stranger))


def test_what_moves_all_series_alike_is_an_incident_but_no_joint_surprise():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(301) + rng.normal(0, 0.2, (7, 301))
    values[:, 100] += 12
    model = fit(values[:, :300])
    assert found(model, fdr=0.001) == [(series, "spike", 100, 100) for series in range(7)]
    assert joint(model, values[:, 300:] - values[:, 300].mean() + 5, 300).min() > 1e-3


def test_without_time_a_label_s_other_cells_are_its_history():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 2)) @ rng.normal(size=(2, 203)) + rng.normal(0, 0.1, (12, 203))
    model = fit(values[:, :200], {"max_sweeps": 80, "members": 8})
    values[3, 201] += 1.5
    assert np.argwhere(joint(model, values[:, 200:], 200) < 1e-4).tolist() == [[3, 1]]
    assert local.score(model, rows(values[:, 200:], 200)).p_value[10] > 1e-4


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.standard_t(5, shape),
        lambda rng, shape: rng.standard_normal(shape).cumsum(axis=1) + np.arange(shape[1]),
        lambda rng, shape: rng.poisson(0.05, shape),
        lambda rng, shape: rng.poisson(8 * (np.arange(shape[1]) % 24 > 7), shape),
        lambda rng, shape: rng.random(shape) < 0.3,
        lambda rng, shape: np.indices(shape)[0],
    ],
    ids=["heavy tails", "growth", "rare counts", "closed nights", "flags", "constants"],
)
def test_ordinary_series_have_no_incidents(draw):
    assert found(fit(draw(np.random.default_rng(0), (8, 400)) * 1.0, TIME | {"likelihood": "gaussian"})) == []


def test_unlisted_zeros_count():
    counts = np.random.default_rng(0).poisson([[20], [30], [0.1]], (3, 300)) * 1.0
    counts[0, 250:270], counts[2, 100] = 0, 15
    assert found(fit(counts, absent="zero")) == [(0, "stuck", 250, 269), (2, "spike", 100, 100)]


def test_a_series_that_starts_late_is_not_stuck_before():
    counts = np.random.default_rng(0).poisson(30, (5, 400)) * 1.0
    counts[1, :40] = counts[2, :250] = counts[3, :380] = counts[4, :200] = counts[4, 230:] = 0
    counts[2, 350] = 90
    model = fit(counts, absent="zero")
    assert found(model) == [(2, "spike", 350, 350), (3, "shift", 380, 399), (4, "shift", 200, 229)]
    assert joint(model, np.array([[30.0], [30], [30]]), 400).min() > 0.05


def test_a_few_events_do_not_make_the_quiet_after_them_stuck():
    counts = np.zeros((1, 400))
    counts[0, [0, 20, 45, 60, 90]] = 1
    model = fit(counts, TIME | {"likelihood": "gaussian"})
    assert found(model) == []
    assert joint(model, np.zeros((1, 5)), 400).min() > 1e-4


def test_a_return_from_the_new_normal_is_a_new_incident():
    values = np.random.default_rng(0).standard_normal((1, 500))
    values[0, 380:490] += 10
    assert found(fit(values)) == [(0, "shift", 380, 479), (0, "shift", 490, 499)]


def test_the_warm_up_leaves_no_kernel_to_compile():
    script = """if True:
        import numpy as np
        from numba.core import event
        from tuckerbox.queries.monitor.panel import Panel
        from tuckerbox.queries.monitor.watch import Watch
        from tuckerbox.queries.warm_up import warm_up

        warm_up()
        values = np.random.default_rng(0).random(120)
        panel = Panel(*np.indices((3, 40)).reshape(2, -1), np.arange(40.0), values, values, (7,))
        with event.install_recorder("numba:compiler_lock") as recorder:
            Watch(panel).together
        assert not recorder.buffer
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_nightly_job_is_no_incident_in_a_single_series():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((1, 2880))
    values[0, 288 * np.arange(10) + rng.integers(30, 40, 10)] += 20
    values[0, 1000] += 20
    assert found(fit(values, {"time": {"mode": "t", "seasons": [288]}})) == [(0, "spike", 1000, 1000)]


def test_concurrent_faults_among_many_series():
    values = sensors(count=120, steps=250)
    values[[5, 50, 99], 200:220] += [[3], [-3], [3]]
    assert found(fit(values), fdr=0.01) == [(series, "shift", 200, 219) for series in (5, 50, 99)]


def test_a_model_too_large_is_examined_in_part(faulty, monkeypatch):
    monkeypatch.setattr(watching, "MOST_CELLS", 1000)
    latest = watching.incidents(faulty, limit=10, filters={})
    assert 224 < latest.since < 300
    assert {item["cell"]["s"] for item in latest.incidents.items()} == {3, 4}
    assert found(faulty, since=90, until=110) == [(1, "spike", 100, 100)]
    assert found(faulty, since=0, where={"s": 4}) == [(4, "spike", 300, 300)]
    with pytest.raises(TooLarge, match="filter by label"):
        local.incidents(faulty, since=0)
    monkeypatch.setattr(jointly, "MOST_CELLS", 1000)
    assert (joint(faulty, np.array([[20.0], [40.0]]), 400) < 1e-4).tolist() == [[False], [True]]
    with pytest.raises(TooLarge, match="fewer series"):
        joint(faulty, np.full((7, 1), 20.0), 400)


def test_the_peers_give_the_gaussian_conditional():
    values = sensors(count=4, steps=100)
    series, columns = np.indices(values.shape).reshape(2, -1)
    panel, healthy = Panel(series, columns, np.arange(100.0), *[values.ravel()] * 2), np.arange(400) != 107
    peers = Peers.fit(panel, panel.values, healthy, healthy)
    covariance = (peers.loadings @ peers.loadings.T + np.diag(peers.noise)) * np.outer(
        peers.units, peers.units
    )
    errors, variances = peers.left_out(panel.values, healthy)
    for own, others in (0, [2, 3]), (1, [0, 2, 3]):
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, own])
        centred = values[:, 7] - peers.centres
        assert errors[100 * own + 7] == pytest.approx(centred[own] - slopes @ centred[others])
        assert variances[100 * own + 7] == pytest.approx(
            covariance[own, own] - slopes @ covariance[others, own]
        )


def test_quantiles_by_group_are_numpy_s():
    numbers, starts = np.random.default_rng(0).standard_normal(60), np.array([0, 1, 4, 11, 16, 60])
    numbers[5::7] = np.nan
    expected = [np.nanquantile(part, [0, 0.3, 1]) for part in np.split(numbers, starts[1:-1])]
    assert pytest.approx(np.array(expected)) == quantiles(starts, numbers, 0, 0.3, 1).T
