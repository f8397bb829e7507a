"""The protocol that every method follows: tune on validation data, repeat with three seeds, and keep each run."""

import sys
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.store.atomic import replacing

SEEDS = (0, 1, 2)


class Method(NamedTuple):
    name: str
    run: Callable  # (seed, **setting) -> arrays, which hold the rankings for "validation" and "test"
    trials: Sequence[dict] = ({},)
    seeds: Sequence[int] = SEEDS
    tuned_as: "Method | None" = None


def grid(**choices):
    """
    >>> grid(a=[1, 2], b=[3])
    [{'a': 1, 'b': 3}, {'a': 2, 'b': 3}]
    """
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def described(setting):
    return ", ".join(f"{name} {value:g}" for name, value in setting.items())


class Runs(NamedTuple):
    """`merit` gives the validation figure of a run. Higher is better."""

    folder: Path
    merit: Callable

    def one(self, method, setting, seed):
        """A finished run is read back, so a command that was stopped goes on from where it was."""
        name = " ".join(filter(None, [method.name, described(setting), f"seed {seed}"]))
        path = self.folder / f"{name.replace('/', '')}.npz"
        if not path.exists():
            start = time.process_time()
            arrays = method.run(seed, **setting)
            with replacing(path) as out:
                np.savez(out, **arrays, merit=self.merit(arrays), seconds=time.process_time() - start)
        run = np.load(path)
        print(f"{name}: {run['merit']:.4f} on validation data, {run['seconds']:.0f} s", file=sys.stderr, flush=True)
        return run

    def best_setting(self, method):
        tuned = method.tuned_as or method
        return max(tuned.trials, key=lambda setting: self.one(tuned, setting, SEEDS[0])["merit"])

    def finals(self, method):
        setting = self.best_setting(method)
        return setting, [self.one(method, setting, seed) for seed in method.seeds]
