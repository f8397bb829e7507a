"""The demo, and the call that the README shows."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import NEARCASE, free_port

README = (Path(__file__).parents[2] / "README.md").read_text()


def test_the_demo_s_curl_line_works_and_nothing_is_left_behind(records, tmp_path, needs):
    needs(shutil.which("curl"), "curl")
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, records)))
    (scratch := tmp_path / "scratch").mkdir()
    port = str(free_port())
    environment = os.environ | {"TMPDIR": str(scratch), "NEARCASE_HOME": str(tmp_path / "own"), "no_proxy": "*"}
    command = [NEARCASE, "demo", "--data", tmp_path / "data.jsonl", "--port", port]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = next(line for line in demo.stdout if line.startswith("curl"))
            documented = re.search(r"^curl .*?'$", README, re.MULTILINE | re.DOTALL)[0].replace("8000", port)
            environment["KEY"] = re.search(r"nc_\w+", printed)[0]
            for line in (printed, documented):
                line = line.replace("curl", "curl --retry 5 --retry-connrefused")
                answer = subprocess.run(line, shell=True, env=environment, capture_output=True, check=True).stdout
                assert len(json.loads(answer)["neighbors"]) == 3
        finally:
            demo.terminate()
    assert demo.returncode == 0
    assert not list(scratch.glob("nearcase*"))
    assert not (tmp_path / "own").exists()
