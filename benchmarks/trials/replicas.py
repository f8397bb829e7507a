"""A model switch and a large load on one machine, while two servers with homes of their own go on answering."""

import itertools
import time
from collections import Counter
from contextlib import ExitStack

from benchmarks.trials.rig import repeating
from tests.support.servers import wait_for
from tests.support.site import copy_of

FOLD_AFTER = 2_000  # so that the load is too large for a server to hold as changes, and needs a new snapshot


def stay_ready(rig, encounters, servers=2):
    """With no `encounters`, there is no load."""
    homes, statuses, waits = [rig.scratch / f"replica{n}" for n in range(servers)], Counter(), []

    def watch(http):
        statuses[http.get("/readyz").status_code] += 1
        began = time.monotonic()
        rig.retrieve(rig.records[0], http)
        waits.append(time.monotonic() - began)

    def snapshots():
        return [[path.name.partition(".")[0] for path in home.glob("snapshots/*")] for home in homes]

    with ExitStack() as stack:
        running = [stack.enter_context(rig.server(home=home, fold_after=FOLD_AFTER)) for home in homes]
        clients = [stack.enter_context(server.client(rig.key)) for server in running]
        with repeating(*(lambda http=http: watch(http) for http in clients)):
            if encounters:
                many = zip(range(encounters), itertools.cycle(rig.records))
                rig.run("load", rig.file_of(copy_of(record, f"r{n}") for n, record in many))
            rig.activate(new := rig.models[1])
            assert all(new.id in own for own in snapshots()), "a server had not built its snapshot by the switch"
            assert all(rig.answers(http) == rig.answers(rig.http) for http in clients)
            wait_for(lambda: snapshots() == [[new.id]] * servers)
    assert set(statuses) == {200}, statuses
    return f"All {statuses.total():,} checks of `/readyz` passed, and the slowest query took {max(waits):.2f} s"
