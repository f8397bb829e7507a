"""The README's commands, and the manual's call from a program, as they are written."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx

from tests.support.servers import NEARCASE, free_port, wait_for

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def test_from_an_export_to_an_answer(records, tmp_path, needs):
    """Only the port differs. The environment that `make install` would make is the one that runs this test."""
    needs(shutil.which("curl"), "curl")
    (tmp_path / "export").mkdir()
    (tmp_path / "export/stays.jsonl").write_text("\n".join(map(json.dumps, records[:250])))
    port, (_, steps, call) = str(free_port()), blocks("README.md", "sh")
    install, *steps, serve = steps.splitlines()
    assert (install, serve) == ("make install && . .venv/bin/activate", "nearcase serve")
    path = f"{Path(NEARCASE).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "NEARCASE_HOME": str(tmp_path / "home"), "no_proxy": "*"}
    script = "\n".join(["set -e", *steps, 'echo "$KEY" > key', f"exec {serve} --port {port}"])
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment) as server:
        try:
            wait_for(lambda: server.poll() is not None or httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False))
            environment["KEY"] = (tmp_path / "key").read_text().strip()
            curl, program = (
                subprocess.check_output([runner, "-c", text.replace("8000", port)], env=environment, text=True)
                for runner, text in (("bash", call), ("python", blocks("docs/api.md", "python")[0]))
            )
        finally:
            server.terminate()
    shown = [neighbor["patient_id"] for neighbor in json.loads(curl)["neighbors"]]
    assert len(shown) == 3 and shown == [line.split()[0] for line in program.splitlines()]
    assert "ndcg@10" in (tmp_path / "report.html").read_text()


def test_the_demo_s_curl_line_works_and_nothing_is_left_behind(records, tmp_path, needs):
    needs(shutil.which("curl"), "curl")
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, records[:250])))
    (scratch := tmp_path / "scratch").mkdir()
    port = str(free_port())
    environment = os.environ | {"TMPDIR": str(scratch), "NEARCASE_HOME": str(tmp_path / "own"), "no_proxy": "*"}
    command = [NEARCASE, "demo", "--data", tmp_path / "data.jsonl", "--port", port]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = next(line for line in demo.stdout if line.startswith("curl"))
            line = printed.replace("curl", "curl --retry 5 --retry-connrefused")
            assert len(json.loads(subprocess.check_output(line, shell=True, env=environment))["neighbors"]) == 3
        finally:
            demo.terminate()
    assert demo.returncode == 0
    assert not list(scratch.glob("nearcase*"))
    assert not (tmp_path / "own").exists()
