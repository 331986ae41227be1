"""Every kind of heavy or ill-behaved client at once, each within the documented limits."""

import io
import re
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.processes import eventually, program
from tests.support.raw import head_of, received, sent
from tests.support.samples import CELL, QUICK, sparse_csv
from tests.support.tuckerbox import COMMAND, api_alone

CAP = 2 * 2**30
SECONDS = 30


def parquet(rows):
    numbers = np.arange(rows)
    table = pa.table({"user": numbers % 2000, "item": numbers // 2000, "value": numbers % 7 / 2})
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def requests(wide, walking):
    """By name: how many clients send it, its path, and its body if it has one."""
    history = [CELL | {"user": "new", "day": day, "value": 1} for day in range(5, 20_000)]
    asked = [CELL | {"user": "new", "day": day} for day in range(5, 50_000)]
    users = [{"user": f"u{n % 2000}"} for n in range(10_000)]
    documents = {
        "cells": (20, f"{wide}/impute", {"cells": [{"user": "u1", "item": "i" * 200}] * 100_000}),
        "keys": (20, f"{wide}/score", {"cells": [{f"a{n}": f"b{n}"} for n in range(700_000)]}),
        "history": (4, f"{walking}/impute", {"cells": asked, "history": history}),
        "batch": (8, f"{wide}/recommend", {"given": users, "mode": "item", "k": 50}),
        "forecast": (4, f"{walking}/forecast?format=csv", {"steps": 6000}),
    }
    return {
        **{
            name: (n, f"/v1/models/{path}", orjson.dumps(each)) for name, (n, path, each) in documents.items()
        },
        "completed": (40, f"/v1/models/{wide}/completed?level=0.9", b""),
        "upload": (4, "/v1/datasets?dry_run=true&value=value", parquet(6_000_000)),
        "vast upload": (1, "/v1/datasets?dry_run=true&value=value", parquet(40_000_000)),
    }


@pytest.mark.slow
@pytest.mark.parametrize("rlimit", [None, "data", "as"])
def test_a_mixed_abusive_load_leaves_the_api_up_within_2_gib(tmp_path, server, api, rlimit):
    wide = api.fit(api.upload(sparse_csv()), QUICK | {"max_sweeps": 3})
    walking = api.fit(spec={"kind": "dynamic", "rank": 32, "max_sweeps": 3, "time": {"mode": "day"}})
    load, statuses = requests(wide, walking), []
    limits = {"stalled_body_seconds": 5, "max_wait_seconds": 15}
    if rlimit:
        limits["command"] = (program("prlimit"), f"--{rlimit}={CAP}", *COMMAND)
    else:
        limits["max_request_memory"] = CAP // 2  # the default in a container of that size
    with api_alone(tmp_path, data_dir=server.data_dir, **limits) as capped:
        deadline = time.monotonic() + SECONDS

        def never_read(name, path, content):
            while time.monotonic() < deadline:
                with sent(capped.port, "POST" if content else "GET", path, content) as connection:
                    status, headers = head_of(connection)
                    statuses.append((name, status))
                    assert status not in (429, 503) or headers["retry-after"]
                    time.sleep(8)

        def leave(_, path, content):
            while time.monotonic() < deadline:
                with sent(capped.port, "POST" if content else "GET", path, content):
                    time.sleep(2)

        def fall_silent(start):
            with socket.create_connection(("127.0.0.1", capped.port), 120) as connection:
                with suppress(ConnectionError):
                    connection.sendall(start)
                received(connection)

        with ThreadPoolExecutor(400) as pool:
            clients = [pool.submit(fall_silent, b"GET /".ljust(2000 * n, b"a")) for n in range(100)]
            for name, (count, *request) in load.items():
                clients += [pool.submit(how, name, *request) for how in [leave, *[never_read] * count]]
            while not all(client.done() for client in clients):
                capped.client.ask(wide, "impute", cells=[{"user": "u1", "item": "i2"}])
                assert capped.client.metric("tuckerbox_request_memory_bytes") <= CAP // 2
                time.sleep(0.2)
        for client in clients:
            client.result()

        alone = {}
        for name, (_, path, content) in load.items():
            with sent(capped.port, "POST" if content else "GET", path, content) as connection:
                alone[name] = head_of(connection)[0]
        too_large = {None: [], "data": ["history"], "as": ["history", "keys"]}[rlimit]  # for a smaller budget
        expected = dict.fromkeys(load, 200) | {"keys": 422} | dict.fromkeys([*too_large, "vast upload"], 413)
        assert alone == expected

        peaks = dict(
            re.findall(r"Vm(HWM|Peak):\s*(\d+) kB", Path(f"/proc/{capped.popen.pid}/status").read_text())
        )
        print(f"peaks in kB: {peaks}", sorted(Counter(statuses).items()))
        assert {status for _, status in statuses} <= {200, 413, 422, 429}
        assert int(peaks["HWM"]) * 1024 < CAP
        assert "Traceback" not in capped.output()
        eventually(lambda: capped.client.metric("tuckerbox_request_memory_bytes") == 0)
