import json
import signal
import subprocess
import sys
from importlib.metadata import version

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.support.processes import eventually
from tests.support.samples import CELL, ENDLESS, OBSERVED, WAITING, ratings_csv
from tests.support.tuckerbox import COMMAND
from tuckerbox_client.cli import app

LABELS = [f"{mode}={label}" for mode, label in CELL.items()]


@pytest.fixture
def tuckerbox(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ratings.csv").write_bytes(ratings_csv())

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, arguments, env={"TUCKERBOX_URL": server.url}, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status:
            return result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


def test_fit_passes_on_its_options(tuckerbox):
    reading = ["--modes", "user,item,day", "--read", "names=who,what,when"]
    spec = ["--kind", "tucker", "--rank", "2,3,2", "--spec", '{"seed": 5}']
    model = tuckerbox("fit", "ratings.csv", *reading, *spec, "--alias", "by-command", "--json")
    assert [model["spec"][name] for name in ("kind", "rank", "seed")] == ["tucker", [2, 3, 2], 5]
    assert "20 who x 15 what x 4 when" in tuckerbox("models", "by-command")
    assert model["id"] in tuckerbox("models")
    assert model["job"] in tuckerbox("jobs", "--state", "succeeded")
    assert tuckerbox("fit", "ratings.csv", "--read", "dry_run=true", "--json")["id"] is None


def test_an_offered_reading_is_taken_as_it_stands_and_told(tuckerbox, server, tmp_path):
    (tmp_path / "doubtful.csv").write_text("a,b,c\n1,1,4\n1,2,5\n2,1,6\n2,2,8\n")
    query = tuckerbox("upload", "doubtful.csv", status=1).partition("Likely readings: `")[2].partition("`")[0]
    result = CliRunner().invoke(app, ["upload", "doubtful.csv", "--read", query, "--url", server.url])
    assert result.stderr.splitlines()[:2] == ["Read 4 values: 2 a x 2 b (value=c)", "  a=1 b=1 value=4.0"]
    assert result.stdout.startswith("dataset_")


def test_queries_give_the_services_answers(tuckerbox, api, model):
    [imputed] = api.ask(model.name, "impute", cells=[CELL])["results"]
    assert tuckerbox("impute", model.name, *LABELS, "--json")[0]["mean"] == imputed["mean"]
    header, row = (line.split() for line in tuckerbox("impute", model.name, *LABELS).splitlines())
    assert float(dict(zip(header, row, strict=True))["mean"]) == pytest.approx(imputed["mean"], rel=1e-3)
    assert tuckerbox("score", model.name, *LABELS, "value=50", "--json")[0]["p_value"] < 1e-6
    assert (
        len(tuckerbox("recommend", model.name, "item", "user=u01", "-k", "4", "--include-seen", "--json"))
        == 4
    )
    worst = tuckerbox("anomalies", model.name, "user=u01", "user=u02", "--limit", "200", "--json")
    assert {row["user"] for row in worst} == {"u01", "u02"}
    assert len(tuckerbox("anomalies", model.name, "--mode", "day").splitlines()) == 5
    ahead = tuckerbox("forecast", "demo", "airport=JFK", "--steps", "2", "--json")
    assert [row["hour"] for row in ahead] == ["2013-02-25T00:00:00", "2013-02-25T01:00:00"]
    options = ["--steps=1", "--sum-over=airport", "--quantiles=0.05,0.5"]
    header, row = (line.split() for line in tuckerbox("forecast", "demo", *options).splitlines())
    assert (header, row[3]) == (["hour", "mean", "sd", "lower", "upper", "q0.05", "q0.5"], row[5])
    gap = tuckerbox("completed", model.name, "user=u01", "--missing", "--level", "0.5", "--json")[0]
    assert gap["lower"] < gap["value"] < gap["upper"]


def test_a_file_of_cells(tuckerbox, model, ratings):
    tuckerbox("score", model.name, "--file", "ratings.csv", "--output", "scored.parquet")
    scored = pq.read_table("scored.parquet").to_pandas()
    assert list(scored["item"]) == list(ratings["item"])
    assert list(scored["expected"]) == pytest.approx(list(ratings["value"]), abs=0.4)


def test_the_completed_tensor(tuckerbox, model):
    expected = model.completed(only_missing=True, where={"user": ["u01", "u02"]})
    arguments = ["completed", model.name, "user=u01", "user=u02", "--missing"]
    assert tuckerbox(*arguments, "--json") == expected.to_dict("records")
    assert tuckerbox(*arguments, "--output", "gaps.parquet") == ""
    assert pq.read_table("gaps.parquet").to_pylist() == expected.to_dict("records")
    assert "'nowhere/gaps.csv'" in tuckerbox(*arguments, "--output", "nowhere/gaps.csv", status=1)


def test_a_pipe_is_read_like_a_file(server, model):
    def piped(*arguments):
        command = [*COMMAND, *arguments, "--url", server.url, "--json"]
        return json.loads(subprocess.check_output(command, input=ratings_csv()))

    assert piped("fit", "/dev/stdin", "--read", "dry_run=true")["observed"] == len(OBSERVED)
    assert len(piped("impute", model.name, "--file", "/dev/stdin")) == len(OBSERVED)


def test_the_version(tuckerbox):
    assert tuckerbox("--version").split() == ["tuckerbox", version("tuckerbox")]


def test_labels_cannot_steer_the_terminal(tuckerbox, model):
    shown = tuckerbox("impute", model.name, "user=[red]\x1b[2J\nx", *LABELS[1:])
    assert r"[red]\x1b[2J\nx" in shown
    assert len(shown.splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["impute", "nothing", "user=a"], 1, "nothing"),
        (["impute", "demo", "UA"], 2, "NAME=VALUE"),
        (["impute", "demo"], 2, "--file"),
        (["score", "demo", "airport=JFK"], 2, "value=NUMBER"),
        (["fit", "absent.csv"], 2, "does not exist"),
        (["fit", "ratings.csv", "--spec", "[1]"], 2, "JSON object"),
        (["fit", "ratings.csv", "--rank", "many"], 1, "rank"),
        (["fit", "ratings.csv", "--value", "stars"], 1, "stars"),
    ],
)
def test_mistakes_are_named(tuckerbox, arguments, status, cause):
    assert cause in tuckerbox(*arguments, status=status)


def test_no_wait_and_cancel(tuckerbox):
    job = tuckerbox("fit", "ratings.csv", "--spec", json.dumps(ENDLESS), "--no-wait").strip()
    assert tuckerbox("cancel", job, "--json")["state"] == "canceled"


@pytest.mark.usefixtures("tuckerbox")
def test_an_interrupt_cancels_the_fit(server, api):
    arguments = [
        "fit",
        "ratings.csv",
        "--url",
        server.url,
        "--alias",
        "stopped",
        "--spec",
        json.dumps(ENDLESS),
    ]

    def hear_interrupts():  # a shell's background job inherits "ignore"
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [*COMMAND, *arguments], preexec_fn=hear_interrupts, stderr=subprocess.PIPE
    ) as command:
        [job] = eventually(lambda: api.everything("jobs", alias="stopped"))
        api.sweeping(job["id"])
        command.send_signal(signal.SIGINT)
        assert f"{job['id']} was canceled" in command.communicate()[1].decode()
    assert command.returncode != 0
    api.ended(job["id"], "canceled")


def test_score_names_a_files_value_column(tuckerbox, model, ratings):
    ratings.rename(columns={"value": "stars"}).to_csv("stars.csv", index=False)
    arguments = ["score", model.name, "--file", "stars.csv"]
    assert "set `value` to one of" in tuckerbox(*arguments, status=1)
    assert "both a mode and the value" in tuckerbox(*arguments, "--value", "user", status=1)
    assert "--file" in tuckerbox("score", model.name, *LABELS, "--value", "3", status=2)
    expected = tuckerbox("score", model.name, "--file", "ratings.csv", "--json")
    scores = [row["score"] for row in tuckerbox(*arguments, "--value", "stars", "--json")]
    assert scores == pytest.approx([row["score"] for row in expected], abs=1e-3)


def test_a_file_is_sent_without_loading_heavy_libraries(server, tmp_path):
    (file := tmp_path / "ratings.csv").write_bytes(ratings_csv())
    script = """import atexit, sys
atexit.register(lambda: print({"numpy", "pyarrow", "pygments"} & set(sys.modules)))
from tuckerbox_client.cli import main
main()"""
    command = [sys.executable, "-c", script, "fit", file, "--read", "dry_run=true", "--url", server.url]
    assert subprocess.check_output(command).splitlines()[-1] == b"set()"


def test_fit_and_jobs_tell_of_an_alias_that_was_left_alone(tuckerbox, server, api):
    arguments = ["fit", "ratings.csv", "--url", server.url, "--alias", "overruled", "--json"]
    arguments += ["--spec", json.dumps(WAITING)]
    with api.worker_busy():
        command = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        eventually(lambda: api.everything("jobs", alias="overruled"))
        api.put("/v1/aliases/overruled", json={"model": "demo"})
    printed, told = command.communicate()
    assert (command.returncode, json.loads(printed)["aliases"]) == (0, [])
    assert "leaves it alone" in told.decode()
    assert "leaves it alone" in tuckerbox("jobs", "--limit", "1")
