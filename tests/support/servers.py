"""Redis, PostgreSQL, nginx and an S3 server, each on a free loopback port."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import obstore.store
import psycopg

from tests.support.processes import Process, free_port, program

PASSWORD = "never-in-a-log"


class _Server(Process):
    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


class Redis(_Server):
    def __init__(self, folder, *further):
        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--requirepass", PASSWORD]
        super().__init__([program("redis-server"), *options, *further], folder / "redis.log", cwd=folder)


class Postgres(_Server):
    def __init__(self, folder):
        self.programs = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).parent
        self.port = free_port()
        self._data = tempfile.mkdtemp(prefix="tuckerbox-postgres-")  # pytest's folders are closed to others
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if owner:
            shutil.chown(self._data, **owner)
        initdb = [self.programs / "initdb", "-D", self._data, "-U", "tuckerbox", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--no-locale"], check=True, capture_output=True, cwd="/", **owner)
        command = [self.programs / "postgres", "-D", self._data, "-h", "127.0.0.1", "-p", self.port]
        super().__init__([*command, "-k", "", "-F"], folder / "postgres.log", cwd="/", **owner)

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._data)

    def kill(self):
        self.stop(signal.SIGQUIT)  # a crash, without leaving shared memory behind

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True
        return False

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://tuckerbox:{PASSWORD}@127.0.0.1:{self.port}/{name}"


class Nginx(_Server):
    """Passes `/PREFIX/` on to `upstream`, for each prefix with its further directives."""

    def __init__(self, folder, upstream, **prefixes):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        places = (
            f"location /{name}/ {{ proxy_pass {upstream}/; {more} }}" for name, more in prefixes.items()
        )
        paths = (f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {} "
            f"http {{ access_log off; {' '.join(paths)} "
            f"server {{ listen 127.0.0.1:{self.port}; {' '.join(places)} }} }}"
        )
        command = [program("nginx", "/usr/sbin"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        super().__init__(command, folder / "nginx.log")


class S3(_Server):
    def __init__(self, folder):
        self.port = free_port()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "tuckerbox",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_REGION": "us-east-1",
        }
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port]
        super().__init__(command, folder / "s3.log")

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        httpx.put(f"{self.environment['AWS_ENDPOINT_URL']}/{name}", timeout=60).raise_for_status()
        return f"s3://{name}/prefix"

    def keys(self, url):
        config = {name.lower(): value for name, value in self.environment.items()}
        bucket = obstore.store.S3Store.from_url(url, config=config, client_options={"allow_http": True})
        return {entry["path"] for entry in bucket.list().collect()}
