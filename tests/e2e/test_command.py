import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import PASSWORD
from tests.support.tuckerbox import run
from tuckerbox_service.listening import is_loopback
from tuckerbox_store.settings import Settings


def test_help_loads_neither_the_engine_nor_the_service():
    command = [sys.executable, "-X", "importtime", "-m", "tuckerbox_client", "serve", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--demo" in shown.stdout
    assert not [heavy for heavy in ("numpy", "fastapi", "sqlalchemy", "celery") if heavy in shown.stderr]


@pytest.mark.parametrize("command", ["serve", "api"])
def test_without_keys_only_loopback_is_bound(tmp_path, command):
    refused = run(tmp_path, command, "--host", "0.0.0.0", "--port", 0)
    assert (refused.returncode, "TUCKERBOX_API_KEYS" in refused.stderr) == (2, True)
    assert [is_loopback(host) for host in ("", "::", "::1", "127.0.0.2")] == [False, False, True, True]


def test_a_busy_port_is_named(tmp_path, server):
    refused = run(tmp_path, "serve", "--port", server.port)
    assert (refused.returncode, "--port" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "setting", "value"),
    [
        (["worker"], "max_upload_rows", PASSWORD),
        (["worker"], "database_url", PASSWORD),
        (["worker"], "storage_url", PASSWORD),
        (["worker"], "webhook_hosts", "localhost"),
        (["serve", "--port", 0], "broker_url", PASSWORD),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not_shown(tmp_path, command, setting, value):
    refused = run(tmp_path, *command, **{setting: value})
    assert (refused.returncode, f"TUCKERBOX_{setting.upper()}" in refused.stderr) == (2, True)
    assert not [word for word in (PASSWORD, "Traceback") if word in refused.stderr]


def test_the_manual_names_every_setting():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if name.upper() not in manual] == []
