"""docker-compose.yml, as far as it can be checked without a Docker engine."""

import json
import os
import subprocess
from pathlib import Path

import httpx
import psycopg
import pytest
from distributed import Client

from tests.support.client import body
from tests.support.cluster import DASK
from tests.support.processes import Process, eventually, free_port, program
from tests.support.samples import CELL
from tests.support.servers import PASSWORD, Redis
from tests.support.tuckerbox import Server, Worker, serve
from tuckerbox_store.blobs import Bucket

FILE = Path(__file__).parents[2] / "docker-compose.yml"


def config(**variables):
    command = [program("docker-compose"), "-f", FILE, "--env-file", os.devnull, "--profile", "cluster"]
    command += ["config", "--format", "json"]
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"]} | variables, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def stack():
    return json.loads(config(TUCKERBOX_API_KEYS="compose-key", STACK_PASSWORD=PASSWORD).stdout)


@pytest.fixture(scope="module")
def services(stack):
    return stack["services"]


def test_it_needs_a_key_and_publishes_only_the_api(services):
    assert "TUCKERBOX_API_KEYS" in config(STACK_PASSWORD=PASSWORD).stderr
    assert [name for name, service in services.items() if service.get("ports")] == ["api"]
    assert services["s3"]["network_mode"] == "none"


def test_its_commands_and_variables_work_as_plain_processes(services, tmp_path, postgres, s3):
    redis = Redis(tmp_path)
    redis.command = [*services["redis"]["command"], "--bind", "127.0.0.1", "--port", str(redis.port)]
    with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE tuckerbox")
    httpx.put(f"http://127.0.0.1:{s3.port}/tuckerbox").raise_for_status()

    def on_loopback(text):
        for address, server in {"redis:6379": redis, "postgres:5432": postgres, "s3-proxy:8333": s3}.items():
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


def test_the_cluster_profile_fits_over_tls_and_refuses_those_without_its_key(services, tmp_path, s3):
    port = str(free_port())

    def here(text):
        return text.replace("/tls/", f"{tmp_path}/").replace("scheduler:", "127.0.0.1:").replace("8786", port)

    def command(name):
        return [here(word) for word in services[name]["entrypoint"] + services[name]["command"]]

    tls = {name: here(text) for name, text in services["worker"]["environment"].items() if "DASK" in name}
    assert (
        tls.keys()
        < services["scheduler"]["environment"].keys() & services["dask-worker"]["environment"].keys()
    )
    subprocess.run(command("cluster-key"), check=True, capture_output=True)
    scheduler, worker = (
        Process(
            [DASK, *command(name)[1:], "--host", "127.0.0.1"],
            tmp_path / f"{name}.log",
            env=os.environ | tls | s3.environment,
            cwd=tmp_path,
        )
        for name in ("scheduler", "dask-worker")
    )
    settings = {"cluster_url": f"tls://127.0.0.1:{port}", "cluster_cells": 1, "storage_url": s3.new_bucket()}
    with scheduler, worker, serve(tmp_path / "serve", **settings | tls | s3.environment) as server:
        server.client.fit(spec={"kind": "cp", "rank": 2, "max_sweeps": 3})
        assert "Receive client connection" in scheduler.output()
        eventually(lambda: not any(key.startswith("shards") for key in s3.keys(settings["storage_url"])))
        with pytest.raises(OSError, match=r"closed|Timed out"):
            Client(f"tcp://127.0.0.1:{port}", timeout=1)


def like_a_container_without_network(files, sockets):
    """A command prefix that gives its process only a loopback of its own, and these as /mnt and /tmp."""
    steps = 'ip link set lo up && mount --bind "$0" /mnt && mount --bind "$1" /tmp && shift && exec "$@"'
    prefix = [program("unshare"), "--map-root-user", "--net", "--mount", "sh", "-c", steps, files, sockets]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this system does not allow private networks")
    return prefix


def s3_proxy(stack, folder, sockets, port):
    text = stack["configs"]["s3-proxy"]["content"].replace("$$", "$").replace(":/tmp/", f":{sockets}/")
    scratch = "".join(f"{use}_temp_path .;" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    text = text.replace("listen 8333", f"listen 127.0.0.1:{port}").replace("http {", "http {" + scratch)
    (folder / "nginx.conf").write_text("daemon off; pid nginx.pid; error_log stderr;" + text)
    command = [program("nginx", "/usr/sbin"), "-p", folder, "-e", "stderr", "-c", "nginx.conf"]
    return Process(command, folder / "nginx.log")


@pytest.mark.slow  # SeaweedFS takes long to start
def test_seaweedfs_needs_no_network_and_its_proxy_needs_the_key(stack, tmp_path_factory, monkeypatch):
    folder, files, sockets = (tmp_path_factory.mktemp(name) for name in ("s3", "files", "sockets"))
    service, port = stack["services"]["s3"], free_port()
    arguments = [word.replace("=/data", "=/mnt") for word in service["command"]]
    command = [*like_a_container_without_network(files, sockets), program("weed"), *arguments]
    seaweedfs = Process(command, folder / "weed.log", env=os.environ | service["environment"], cwd="/")

    def is_healthy():
        inside = ["nsenter", "-t", str(seaweedfs.popen.pid), "--user", "--preserve-credentials", "-n", "-m"]
        return subprocess.run([*inside, "sh", "-c", service["healthcheck"]["test"][1]]).returncode == 0

    for name, value in (service["environment"] | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
        monkeypatch.setenv(name, value)
    bucket, contents = Bucket("s3://tuckerbox"), os.urandom(40 * 2**20)  # sent in several parts
    (folder / "sent").write_bytes(contents)
    with seaweedfs, s3_proxy(stack, folder, sockets, port):
        eventually(lambda: seaweedfs.output() and is_healthy())
        bucket.check()
        bucket.put("model", folder / "sent")
        assert httpx.get(f"http://127.0.0.1:{port}/tuckerbox/model").status_code == 403
        seaweedfs.stop(seconds=60)
        seaweedfs.start()
        eventually(lambda: seaweedfs.output() and is_healthy())
        assert bucket.fetch("model", folder).read_bytes() == contents
        bucket.delete("model")
        with pytest.raises(FileNotFoundError):
            bucket.fetch("model", folder)
