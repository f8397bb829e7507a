"""An installation that runs as real processes, for a trial to abuse."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager

from tests.support.servers import NEARCASE, Server, wait_for
from tests.support.site import Site

PAUSE = 0.02  # seconds between the steps of a steady load


class Rig(Site):
    """A store that holds `records` and knows both `models`, with the first active."""

    def __init__(self, settings, records, models, scratch):
        super().__init__(settings)
        self.records, self.models, self.scratch = records, models, scratch
        self.load(records)
        for model in models[::-1]:
            self.activate(model)

    def server(self, *options, **changes):
        return Server(self.settings.model_copy(update=changes), self.scratch / "server.log", *options)

    def command(self, *arguments, **changes):
        environment = os.environ | self.settings.model_copy(update=changes).environment()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([NEARCASE, *map(str, arguments)], env=environment, text=True, **pipes)

    def run(self, *arguments, **changes):
        process = self.command(*arguments, **changes)
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        return output

    def file_of(self, records):
        path = self.scratch / "records.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    def answers(self, http, count=5):
        return [self.retrieve(record, http, k=20) for record in self.records[:count]]


def reindex(http, **body):
    started = http.post("/admin/reindex", json=body)
    assert started.status_code == 202, started.text

    def ended():
        job = http.get(f"/admin/jobs/{started.json()['job']}").raise_for_status().json()
        return job if job["state"] != "running" else None

    return wait_for(ended)


@contextmanager
def repeating(*steps):
    """Runs each step over and over in a thread of its own. A step's failure is raised at the end."""
    stop, failures = threading.Event(), []

    def repeat(step):
        try:
            while not stop.wait(PAUSE):
                step()
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=repeat, args=[step]) for step in steps]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]
