"""When Python looks for garbage. Torch's modules, the ICD trees and records are millions of objects with no cycles."""

import gc


def collect_rarely() -> None:
    """For a process as it starts. The usual pace would take a fifth of the time of its imports, or of a load."""
    gc.set_threshold(200_000)


def collect_briefly() -> None:
    """For a worker that has started, so that a query never waits for a walk over all that it holds."""
    gc.freeze()
    gc.set_threshold(20_000)
