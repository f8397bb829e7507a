"""Runs the full fault trials, and prints the table of docs/reliability.md. `make trials` runs short forms of them.

python -m benchmarks.trials [NAME...]
"""

import sys
import traceback
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from app.settings import Settings
from benchmarks.trials import callers, inputs, kills, machine, outages, replicas, switches
from benchmarks.trials.rig import Rig
from ehr import synthetic
from tests.support.servers import Postgres, Redis
from tests.support.site import train_on

records = synthetic.generate(250)
models = [train_on(records), train_on(records, bits=32, seed=1)]

with ExitStack() as stack:
    postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())

    def scratch():
        return Path(stack.enter_context(TemporaryDirectory()))

    def rig(url=None):
        folder = scratch()
        return stack.enter_context(
            closing(Rig(Settings(home=folder / "home", database_url=url), records, models, folder))
        )

    def disk_full():
        with outages.small_disk(scratch() / "disk", 64) as disk:
            return outages.disk_full(records, models, scratch(), disk)

    def disk_full_postgres():
        with outages.small_disk(scratch() / "disk", 256) as disk:
            return outages.disk_full_postgres(records, models, scratch(), disk)

    trials = {
        "kills": lambda: kills.kills(rig(), 50),
        "kills-postgres": lambda: kills.kills(rig(postgres.new_database()), 50),
        "switches": lambda: switches.switches(rig(), 20),
        "switches-postgres": lambda: switches.switches(rig(postgres.new_database()), 20),
        "replicas": lambda: replicas.stay_ready(rig(postgres.new_database()), 40_000),
        "postgres-stopped": lambda: outages.postgres_stopped(rig(postgres.new_database()), postgres),
        "redis-stopped": lambda: outages.redis_stopped(rig(), redis),
        "disk-full": disk_full,
        "disk-full-postgres": disk_full_postgres,
        "snapshot-lost": lambda: outages.snapshot_lost(rig()),
        "backup": lambda: outages.backup_under_writes(rig()),
        "killed-commands": lambda: outages.killed_commands(rig()),
        "callers": lambda: callers.bad_callers(rig(), 80),
        "callers-postgres": lambda: callers.bad_callers(rig(postgres.new_database()), 80),
        "pg-dump": lambda: outages.dump_and_restore(rig(postgres.new_database()), postgres),
        "machine": lambda: machine.random_operations(rig(), 50),
        "machine-postgres": lambda: machine.random_operations(rig(postgres.new_database()), 20),
        "fuzz": lambda: inputs.fuzz(rig(), 1_000),
        "limits": lambda: inputs.limits(rig()),
    }
    if unknown := set(sys.argv[1:]) - trials.keys():
        sys.exit(f"No trial is named {', '.join(sorted(unknown))}. Choose from {', '.join(trials)}")
    failed = []
    for name in sys.argv[1:] or trials:
        try:
            print(f"| `{name}` | {trials[name]()} |", flush=True)
        except Exception:  # the other trials take too long to be lost with it
            traceback.print_exc()
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
