"""Generated requests, and requests at each limit."""

import itertools
import json
import re
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support.site import copy_of

MIB = 1 << 20
MEMORY_CAP = 3 << 30
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def fuzz(rig, examples):
    """`examples` is for each operation."""
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--checks", CHECKS, "--seed", "0", "--no-color"]
    command += ["--max-examples", str(examples), "--phases", "examples,fuzzing", "--suppress-health-check", "all"]
    command += ["--generation-database", "none", "--header", f"Authorization: Bearer {rig.key}"]
    with rig.server(failed_sign_ins_per_minute=10**6) as server:
        result = subprocess.run(
            [*command, f"{server.url}/openapi.json"], cwd=rig.scratch, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stdout + result.stderr
    return f"{int(re.search(r'([0-9]+) generated', result.stdout)[1]):,} cases. No 500, and no reply outside the schema"


def _requests(records):
    """For each limit: the path, a function from a size to a body, and a size at it and one far over it."""

    def padded(body):
        return lambda size: json.dumps(body).ljust(size)

    def query(**fields):
        return {"encounter": {"age": 60}, **fields}

    def batch(size):
        return [{"patient_id": f"n{n}", "encounter_id": f"n{n}", "age": 60} for n in range(size)]

    def codes(size):
        return {
            "diagnoses": [f"icd10cm:I10.{n}" for n in range(size // 2)],
            "observations": dict.fromkeys(map(str, range(size // 2)), 1),
        }

    def history(size):
        return {"history": [copy_of(record, "p", f"e{n}") for n, record in zip(range(size), itertools.cycle(records))]}

    return [
        ("/encounters", padded([]), 64 * MIB, 200 * MIB),
        ("/retrieve", padded(query()), 16 * MIB, 200 * MIB),
        ("/encounters", batch, 10_000, 500_000),
        ("/predict", history, 2_000, 20_000),
        ("/retrieve", lambda size: {"encounter": codes(size)}, 10_000, 500_000),
        ("/encounters", lambda size: [copy_of(codes(size), "p")], 10_000, 500_000),
        ("/encounters", lambda size: [copy_of({"tags": {"t": "x" * size}}, "p" * size, "e" * size)], 1_000, 10**7),
        ("/retrieve", lambda size: query(k=size), 100, 10**30),
        ("/retrieve", lambda size: query(cohort=size), 1_000, 10**9),
    ]


def limits(rig):
    slowest = 0.0
    with rig.server() as server, server.client(rig.key) as http:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        for path, make, limit, far_over in _requests(rig.records):
            for size in (limit, limit + 2, far_over):
                body = make(size)
                content = (body if isinstance(body, str) else json.dumps(body)).encode()
                began = time.monotonic()
                pieces = (content[start : start + MIB] for start in range(0, len(content), MIB))  # or httpx is slow
                reply = http.post(path, content=pieces, headers={"Content-Length": str(len(content))})
                assert reply.status_code in ((200,) if size == limit else (413, 422)), (path, size, reply.text[:300])
                slowest = max(slowest, (time.monotonic() - began) * (size > limit))
        assert http.post("/retrieve", content=(b" " * MIB for _ in range(17))).status_code == 413  # no length stated
        with socket.create_connection(("127.0.0.1", server.port)) as caller:  # refused with none of the body sent
            head = f"POST /retrieve HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {rig.key}\r\nContent-Length: {10**12}"
            caller.sendall(f"{head}\r\n\r\n".encode())
            assert caller.recv(12) == b"HTTP/1.1 413"
    return f"Served at each limit, and refused over it within {slowest:.2f} s, under a cap of {MEMORY_CAP >> 30} GiB"
