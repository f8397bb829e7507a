"""`nearcase retrieve`, start-up included, beside a loop of the same queries over HTTP that keeps its answers.

python -m benchmarks.batch FILE [--queries 30000] [--loop 30000]

It uses the store in NEARCASE_HOME, which needs an active model, and repeats the encounters of FILE as the queries.
With a shorter --loop, the loop's time is scaled up to the number of queries.
"""

import argparse
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from app.settings import read_settings
from benchmarks.blend import read
from benchmarks.speed.bench import Bench, Caller, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--queries", type=int, default=30_000)
    parser.add_argument("--loop", type=int, default=30_000)
    args, settings = parser.parse_args(), read_settings()
    queries = list(islice(cycle(read(args.file)), args.queries))
    with TemporaryDirectory() as folder:
        work = Path(folder)
        with Bench(Path(), work).serving(settings) as server, (work / "loop.jsonl").open("wb") as out:
            caller, began = Caller(server.port, server.key), time.perf_counter()
            for encounter in queries[: args.loop]:
                caller.post("/retrieve", [{"encounter": encounter}])
                out.write(caller.text + b"\n")
            loop = (time.perf_counter() - began) * len(queries) / len(queries[: args.loop])
        print(f"A loop over HTTP: {loop:.1f} s", flush=True)
        (work / "queries.jsonl").write_bytes(b"\n".join(map(orjson.dumps, queries)))
        for name in ("answers.jsonl", "answers.parquet"):
            seconds, gigabytes, _ = run(settings, "retrieve", work / "queries.jsonl", "--output", work / name)
            print(f"{name}: {seconds:.1f} s, {loop / seconds:.1f} times as fast, peak {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
