"""The stores that the speed benchmark measures, made once in a work folder, and the ways to call and time them."""

import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from sqlalchemy import func, select

from app.settings import Settings
from app.store.opening import open_store
from app.store.tables import encounters
from benchmarks import blend
from tests.support.servers import NEARCASE, Process, Server, free_port, wait_for

VISIBLE = ("age", "sex", "diagnoses", "procedures", "observations")


class Run(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory
    output: str


def run(settings, *arguments, keep=True):
    began = time.perf_counter()
    out = subprocess.PIPE if keep else subprocess.DEVNULL
    command = [NEARCASE, *map(str, arguments)]
    process = subprocess.Popen(command, env=os.environ | settings.environment(), stdout=out, text=True)
    output = process.stdout.read().strip() if keep else ""
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return Run(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9, output)


def read_into_cache(settings):
    """Reads the records and the snapshot, so that queries seldom wait for the disk. The peer is all in memory."""
    with closing(open_store(settings)) as store, store.records.connected() as connection:
        connection.scalar(select(func.count(encounters.c.follow_up)))
    for path in filter(Path.is_file, settings.home.glob("snapshots/*/*")):
        with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(file, nowhere, 1 << 22)


class Caller:
    """One kept-alive connection. It times a request until the last byte of the answer."""

    def __init__(self, port, key=""):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        self.headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def call(self, method, path, body=None):
        began = time.perf_counter()
        self.connection.request(method, path, body, self.headers)
        reply = self.connection.getresponse()
        self.text = reply.read()
        assert reply.status < 300, self.text[:300]
        return (time.perf_counter() - began) * 1000

    def post(self, path, bodies):
        return [self.call("POST", path, orjson.dumps(body)) for body in bodies]


def spread(milliseconds):
    return dict(zip(("median", "p99"), np.percentile(milliseconds, [50, 99]).tolist(), strict=True))


class PlainStack(Process):
    def __init__(self, shared, rows):
        self.port = free_port()
        self.command = [sys.executable, shared / "tools/plain_stack.py", str(rows), str(self.port)]

    def start(self):
        self.process = subprocess.Popen(self.command)
        wait_for(lambda: Caller(self.port).post("/retrieve", [{"encounter": {}}]))
        return self


@dataclass
class Bench:
    shared: Path
    work: Path

    def blended(self, count, seed=0, part="train"):
        return blend.blend(blend.read(self.shared / f"data/namcs/{part}.jsonl.gz"), count, seed)

    @cached_property
    def queries(self):
        """Real visits from other practices. None is stored, or was blended into what is."""
        visits = blend.read(self.shared / "data/namcs/test.jsonl.gz")
        return [{"encounter": {name: visit[name] for name in VISIBLE if name in visit}} for visit in visits]

    def file(self, count, seed=0):
        path = self.work / f"blend-{count}-{seed}.jsonl"
        if not path.exists():
            with path.with_suffix(".part").open("wb") as out:
                out.writelines(orjson.dumps(record) + b"\n" for record in self.blended(count, seed))
            path.with_suffix(".part").rename(path)
        return path

    def empty(self, name, url=None):
        return Settings(home=self.work / name, database_url=url)

    @cached_property
    def model(self):
        """The default model, trained on 30,000 blended encounters. Unlike the survey they have repeat visits."""
        path = self.work / "model"
        if not path.exists():
            settings = self.empty("training")
            run(settings, "load", self.file(30_000, seed=1))
            run(settings, "models", "export", run(settings, "train").output, path)
        return path

    def fill(self, settings, size):
        """Loads into a home with an active model, so the time covers encoding and indexing."""
        run(settings, "models", "import", self.model)
        return run(settings, "load", self.file(size))

    def home(self, size):
        settings, done = self.empty(f"home-{size}"), self.work / f"home-{size}.json"
        if not done.exists():
            done.write_text(json.dumps(self.fill(settings, size)._asdict()))
        return settings

    def serving(self, settings, *options):
        """A server, not yet started, with a key."""
        read_into_cache(settings)
        server = Server(settings, self.work / "server.log", *options)
        server.key = run(settings, "keys", "create", f"bench-{time.time_ns()}", "--scope", "admin").output
        return server
