import re
import subprocess
from pathlib import Path

from tests.support.processes import program


def test_the_commands_of_the_api_page_work(server, tmp_path):
    page = (
        (Path(__file__).parents[2] / "docs/api.md").read_text().replace("http://127.0.0.1:8000", server.url)
    )
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    strict = (
        f'set -euo pipefail; curl() {{ {program("curl")} --fail "$@"; }}; jq() {{ {program("jq")} "$@"; }}\n'
    )
    shown = subprocess.run(["bash", "-c", strict + script], cwd=tmp_path, capture_output=True, text=True)
    assert shown.returncode == 0, shown.stdout + shown.stderr
    assert (tmp_path / "jfk.parquet").read_bytes().startswith(b"PAR1")
