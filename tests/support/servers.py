"""Real servers on loopback, each a process that its owner starts and stops."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psycopg

NEARCASE = str(Path(sys.executable).with_name("nearcase"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    """Debian keeps PostgreSQL's server programs off the path."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, debian)]))


def wait_for(check, seconds=120):
    """The first true result of `check`. Failing to connect counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except (OSError, httpx.TransportError, psycopg.OperationalError):
            pass
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)


class Process:
    stop_signal = signal.SIGTERM
    process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
        return self.process and self.process.wait(60)


class Postgres(Process):
    stop_signal = signal.SIGINT

    def __init__(self, *options, programs=None):
        self.options, self.port = options, free_port()
        self.programs = Path(programs or Path(program("initdb")).resolve().parent)
        self.folder = Path(tempfile.mkdtemp(prefix="nearcase-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        initdb = [self.programs / "initdb", "-D", "data", "-U", "nearcase", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--no-locale"], user=self.user, cwd=self.folder, check=True, capture_output=True)

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://nearcase@127.0.0.1:{self.port}/{database}"

    def start(self):
        command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(
            [*command, *self.options], user=self.user, cwd=self.folder, stderr=subprocess.DEVNULL
        )
        wait_for(lambda: psycopg.connect(self.url())).close()
        return self

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name} STRATEGY file_copy")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} (FORCE)")


class Redis(Process):
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: socket.create_connection(("127.0.0.1", self.port))).close()
        return self


class Server(Process):
    """`nearcase serve`, in a process group of its own. Its log goes to the file `log`."""

    def __init__(self, settings, log, *options):
        self.environment, self.log, self.options = os.environ | settings.environment(), Path(log), options
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        with self.log.open("ab") as log:
            command = [NEARCASE, "serve", "--port", str(self.port), *self.options]
            self.process = subprocess.Popen(command, env=self.environment, stderr=log, process_group=0)

        def answers():
            assert self.process.poll() is None, self.log.read_text()
            return httpx.get(f"{self.url}/healthz", timeout=120, trust_env=False).is_success

        wait_for(answers)
        return self

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def client(self, key):
        return httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {key}"}, timeout=120, trust_env=False)
