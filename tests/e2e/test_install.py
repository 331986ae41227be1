"""Installing outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.tuckerbox import serve
from tests.support.uv import ROOT, uv_program


def uv(*arguments):
    subprocess.run([uv_program(), "--quiet", *arguments], cwd=ROOT, check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_packages(wheel):
    files = (path for path in ROOT.glob("[!.]*/tuckerbox*/**/*.*") if "__pycache__" not in path.parts)
    expected = {Path(*path.relative_to(ROOT).parts[1:]).as_posix() for path in files}
    assert "tuckerbox_service/demo/departures.csv" in expected
    assert expected - set(zipfile.ZipFile(wheel).namelist()) == set()


@pytest.mark.slow  # it downloads the dependencies and compiles the kernels anew
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_plain_install(tmp_path, wheel, source):
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    uv("pip", "install", "--python", tmp_path / "venv", package)
    with serve(tmp_path, "--demo", command=[tmp_path / "venv/bin/tuckerbox"], PYTHONPATH="") as server:
        server.client.ended(server.client.everything("jobs", alias="demo-routes")[0]["id"])
        assert server.client.ask("demo-routes", "similar", mode="destination", label="SFO")["items"]
        assert server.client.get("/docs").is_success


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_lowest_allowed_versions_pass_the_tests_that_lean_on_libraries(tmp_path, wheel):
    venv, lowest = tmp_path / "venv", tmp_path / "lowest.txt"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "compile", "--python", venv, "--resolution", "lowest-direct", "pyproject.toml", "-o", lowest)
    uv("pip", "install", "--python", venv, "--constraints", lowest, "--group", "dev", wheel)
    service = (f"tests/service/test_{name}.py" for name in ("guards", "jobs", "openapi", "queries"))
    tests = ["tests/readers", "tests/store", *service, "tests/client/test_commands.py"]
    command = [venv / "bin/pytest", "-q", "--tb=short", "--basetemp", tmp_path / "tests", *tests]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
