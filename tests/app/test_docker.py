"""No Docker engine is needed: the files are checked, and the compose file's commands run as plain processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.servers import NEARCASE, free_port, wait_for

ROOT = Path(__file__).parents[2]


@pytest.fixture
def compose(needs):
    program = needs(shutil.which("docker-compose"), "docker-compose")

    def config(*options, **variables):
        command = [program, *options, "--env-file", os.devnull, "--profile", "tools", "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)

    return config


def test_hadolint_finds_nothing(needs):
    hadolint = needs(shutil.which("hadolint", path=Path(sys.executable).parent), "hadolint")
    result = subprocess.run([hadolint, ROOT / "Dockerfile"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def test_there_is_no_default_password(compose):
    result = compose()
    assert result.returncode
    assert "Set POSTGRES_PASSWORD" in result.stderr


def test_the_shards_file_adds_two_servers_with_pgvector(compose):
    result = compose("-f", "docker-compose.yml", "-f", "docker-compose.shards.yml", POSTGRES_PASSWORD="x")
    services = json.loads(result.stdout)["services"]
    assert {name for name in services if "pgvector" in services[name]["image"]} == {"postgres", "shard1", "shard2"}
    assert [name for name in services if "ports" in services[name]] == ["api"]
    alone = json.loads(compose(POSTGRES_PASSWORD="x").stdout)["services"]
    assert alone["postgres"]["image"].endswith("18-trixie") and services["postgres"]["image"].endswith("18-trixie")


def test_only_the_network_s_gateway_may_name_a_caller_s_address(compose):
    config = json.loads(compose(POSTGRES_PASSWORD="x").stdout)
    [network] = config["networks"]["default"]["ipam"]["config"]
    assert config["services"]["api"]["environment"]["FORWARDED_ALLOW_IPS"] == network["gateway"] == "172.29.71.1"


def test_the_compose_file_s_commands_work_with_its_environment(compose, postgres, redis, records, tmp_path):
    services = json.loads(compose(POSTGRES_PASSWORD="p@ss/word").stdout)["services"]
    port = str(free_port())
    here = {
        "postgresql://nearcase@postgres:5432/nearcase": postgres.new_database(),
        "redis://redis:6379": redis.url,
        "0.0.0.0": "127.0.0.1",
        "8000": port,
    }

    def start(service, *command, **options):
        environment = {name: here.get(value, value) for name, value in services[service]["environment"].items()}
        environment |= {"NEARCASE_HOME": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}
        command = command or [here.get(word, word) for word in services[service]["command"]]
        return subprocess.Popen([NEARCASE, *command], env=environment, text=True, **options)

    def run(*command):
        process = start("trainer", *command, stdout=subprocess.PIPE)
        output = process.communicate()[0]
        assert process.returncode == 0
        return output.strip()

    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, records[:150])))
    api = start("api")
    try:
        run("load", tmp_path / "data.jsonl")
        model_id, key = run(), run("keys", "create", "ehr", "--scope", "query")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as http:
            wait_for(lambda: http.get("/readyz").is_success)
            reply = http.post("/retrieve", json={"encounter": records[0]}, headers={"Authorization": f"Bearer {key}"})
        assert (reply.json()["model"], len(reply.json()["neighbors"])) == (model_id, 10)
        [check] = [line for line in (ROOT / "Dockerfile").read_text().splitlines() if line.startswith("    CMD")]
        _, *arguments = json.loads(check.removeprefix("    CMD").replace("8000", port))
        subprocess.run([sys.executable, *arguments], check=True)
    finally:
        api.terminate()
        assert api.wait(60) == 0
