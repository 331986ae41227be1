"""uv, from `make`'s own tools or else the path."""

from pathlib import Path

from tests.support.processes import program

ROOT = Path(__file__).parents[2]


def uv_program():
    return program("uv", ROOT / ".tools/bin")
