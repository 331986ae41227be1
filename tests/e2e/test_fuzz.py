"""schemathesis against the OpenAPI document."""

import subprocess
import sys

import pytest

from tests.support.tuckerbox import api_alone, serve

# Mostly the names that exist, so that generated bodies reach the engine. Nothing is deleted under the others.
CONFIG = """
[dictionaries.models]
values = ["demo"]
[dictionaries.modes]
values = ["airport", "hour"]
[parameters]
"path.model" = { dictionary = "models", probability = 0.9 }
"path.mode" = { dictionary = "modes", probability = 0.7 }
"body.mode" = { dictionary = "modes", probability = 0.7 }
"body.dataset" = "dataset_demo"
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_request_gets_a_server_error(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with serve(tmp_path, "--demo", max_job_seconds=120) as server:
        server.client.ended(server.client.everything("jobs", alias="demo")[0]["id"])
    with api_alone(tmp_path) as server:  # generated jobs stay queued, and leave the processor to the requests
        assert server.client.get("/v1/models/demo").is_success
        options = ["--checks", "not_a_server_error", "--seed", "0", "--max-examples", "100"]
        waiting = ["--exclude-operation-id", "job_events", "--exclude-operation-id", "get_job"]
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        result = subprocess.run([*command, *options, *waiting], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        print(result.stdout[-2500:])
