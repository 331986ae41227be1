"""Bounded load from wrk on a server that this run started."""

import json
import subprocess
import tempfile
from typing import Any, NamedTuple

import numpy as np

from benchmarks.service import Service
from benchmarks.suite import Options

SCRIPT = """
local requests, sent = {}, 0
function init()
  for _, body in ipairs({BODIES}) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
        latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class Load(NamedTuple):
    rate: float
    p50_ms: float
    p99_ms: float


def load(server: Service, path: str, bodies: list[Any], options: Options, connections: int = 8) -> Load:
    """Medians of one-second runs that post the bodies in turn."""
    server.call("POST", path, json=bodies[0])
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(SCRIPT.replace("BODIES", ", ".join(f"[==[{json.dumps(body)}]==]" for body in bodies)))
        script.flush()
        url = str(server.base_url.join(path))
        command = ["wrk", "-t1", f"-c{connections}", "-d1s", "-s", script.name, url]
        return Load(*np.median([_run(command) for _ in range(options.repeats)], axis=0))


def _run(command: list[str]) -> list[float]:
    report = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    *figures, errors = map(float, report.splitlines()[-1].split())
    if errors:
        raise RuntimeError(f"requests failed:\n{report}")
    return figures
