"""docker-compose.yml, as far as it can be checked without a Docker engine."""

import json
import os
import subprocess
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.support.client import body
from tests.support.processes import program
from tests.support.samples import CELL
from tests.support.servers import PASSWORD, Redis
from tests.support.tuckerbox import Server, Worker

FILE = Path(__file__).parents[2] / "docker-compose.yml"


def config(**variables):
    command = [program("docker-compose"), "-f", FILE, "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"]} | variables, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services():
    return json.loads(config(TUCKERBOX_API_KEYS="compose-key", STACK_PASSWORD=PASSWORD).stdout)["services"]


def test_it_needs_a_key_and_publishes_only_the_api(services):
    assert "TUCKERBOX_API_KEYS" in config(STACK_PASSWORD=PASSWORD).stderr
    assert [name for name, service in services.items() if service.get("ports")] == ["api"]


def test_its_commands_and_variables_work_as_plain_processes(services, tmp_path, postgres, s3):
    redis = Redis(tmp_path)
    redis.command = [*services["redis"]["command"], "--bind", "127.0.0.1", "--port", str(redis.port)]
    with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE tuckerbox")
    httpx.put(f"http://127.0.0.1:{s3.port}/tuckerbox").raise_for_status()

    def on_loopback(text):
        for address, server in {"redis:6379": redis, "postgres:5432": postgres, "s3:8333": s3}.items():
            text = text.replace(address, f"127.0.0.1:{server.port}")
        return {"0.0.0.0": "127.0.0.1", "8000": "0"}.get(text, text)

    def process(kind, name):
        variables = {key: on_loopback(value) for key, value in services[name]["environment"].items()}
        return kind(tmp_path / name, [on_loopback(word) for word in services[name]["command"]], variables)

    with redis, process(Server, "api") as server, process(Worker, "worker"):
        model = server.client.fit()
        assert server.client.ask(model, "impute", cells=[CELL])["model"] == model
        assert body(server.client.get("/readyz"))["status"] == "ok"
        assert model in s3.keys("s3://tuckerbox")
        check = services["worker"]["healthcheck"]["test"][1].replace("$$", "$")
        for role, status in ("worker", 0), ("api", 1):
            variables = os.environ | {
                "TUCKERBOX_DATA_DIR": str(next((tmp_path / role).rglob("scratch")).parent)
            }
            assert subprocess.run(check, shell=True, env=variables).returncode == status
