"""One caller misbehaves, or one writer stalls, while another caller goes on asking."""

import itertools
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from app.api import trail
from app.store import audit_search, keys, revisions
from benchmarks.trials.rig import repeating
from tests.support.site import copy_of

MIB = 1 << 20


def _memory(server, measure):
    return int(re.search(rf"{measure}:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


@contextmanager
def _bystander(rig, server, results, name):
    """Notes the p99 of another caller's queries, and how far the server's memory grew."""
    times, before = [], _memory(server, "VmRSS")
    with server.client(rig.key) as http:

        def ask():
            began = time.monotonic()
            rig.retrieve(rig.records[0], http)
            times.append(time.monotonic() - began)

        with repeating(ask):
            yield
        ask()
    grown = _memory(server, "VmHWM") - before
    assert grown < 1e9, name
    results.append(f"{name}: p99 {np.percentile(times, 99):.2f} s, and at most {grown / 1e6:.0f} MB more")


def _head(key, size):
    return (
        f"POST /retrieve HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: {size}\r\n\r\n".encode()
    )


def _endless_headers(server):
    sent = 0
    with socket.create_connection(("127.0.0.1", server.port)) as caller, suppress(ConnectionError):
        caller.sendall(b"GET /healthz HTTP/1.1\r\nX-Forwarded-For: ")
        while sent < 100 * MIB:
            sent += caller.send(b"a" * MIB)
    assert sent < 100 * MIB, "the server went on reading"


def _no_key(rig, server, count):
    def entries():
        return sum(not entry["actor"] for entry in audit_search.entries(rig.service.store.audit, audit_search.Wanted()))

    before = entries()
    with server.client("") as http:
        statuses = {http.get("/patients/p", headers={"Authorization": ""}).status_code for _ in range(count)}
    assert statuses == {401, 429}
    assert entries() - before <= 2 * (trail.EACH_CALLER + trail.WHEN_LIMITED + 2)  # a minute may end meanwhile


def _costly_bodies(server, key, count):
    """Too many objects, and then the costliest bodies that stay within the limits."""
    fillers = (b"{}," * 5_000_000, b"{}," * 1_000_000 + b'"abcdefg",' * 1_000_000, b'"abcde",' * 2_000_000)
    bodies = [b'{"bundle": {"x": [' + filler + b"0]}}" for filler in fillers]

    def send(body):
        with socket.create_connection(("127.0.0.1", server.port)) as caller:
            caller.sendall(_head(key, len(body)) + body)
            return caller.recv(12)[9:]

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(send, itertools.islice(itertools.cycle(bodies), count))) == {b"413", b"422"}


def _stalled_bodies(rig, server, key, count):
    most = bytes(15 * MIB)
    with ExitStack() as held:
        for _ in range(count):
            caller = held.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            caller.sendall(_head(key, 16 * MIB))
            caller.sendall(most)
        refusal = caller.recv(1_000)
        assert refusal.startswith(b"HTTP/1.1 503") and b"retry-after" in refusal
        with server.client(rig.key) as http:
            http.post("/encounters", content=b"[]".ljust(2 * MIB)).raise_for_status()  # another caller's share


def _stalled_writer(rig, server):
    with server.client(rig.key) as http, ThreadPoolExecutor(45) as threads:
        with rig.service.database.writing() as connection:
            revisions.locked(connection)
            new = ([copy_of(rig.records[0], f"stalled{n}")] for n in range(45))
            writes = [threads.submit(http.post, "/encounters", json=batch) for batch in new]
            time.sleep(1)
            rig.retrieve(rig.records[0], http)
            assert http.get("/readyz").is_success and http.get("/metrics").is_success
            assert not any(write.done() for write in writes)
        assert {write.result().status_code for write in writes} == {200}


def bad_callers(rig, count):
    """`count` is the number of stalled bodies, and scales the rest."""
    key, results = keys.create(rig.service.database, "rude", ["query"]), []
    with rig.server() as server:
        for name, misbehave in {
            "Endless headers and no key": lambda: (_endless_headers(server), _no_key(rig, server, 15 * count)),
            "A stalled writer": lambda: _stalled_writer(rig, server),
            "Stalled bodies": lambda: _stalled_bodies(rig, server, key, count),
            "Costly bodies": lambda: _costly_bodies(server, key, max(3, count // 4)),
        }.items():
            with _bystander(rig, server, results, name):
                misbehave()
    return ". ".join(results)
