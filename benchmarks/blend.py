"""Makes any number of valid records by blending real encounters, so that their codes cluster as real ones do.

python -m benchmarks.blend ../shared/data/namcs/train.jsonl.gz 1000000 > million.jsonl
"""

import argparse
import gzip
import sys
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from itertools import count as numbers
from itertools import islice
from pathlib import Path
from random import Random

import orjson

KEPT = 0.8  # the chance that each fact of the main encounter stays
BORROWED = 0.25  # the chance that each fact of the other is added
VISITS = (1, 1, 2, 4)  # a patient has one of these numbers of encounters
DRAWS = 4  # random subsets of an encounter's facts that are drawn once and reused, which is what makes this quick
CODE_FIELDS = ("diagnoses", "procedures", "medications")
DAYS = [str(date(2015, 1, 1) + timedelta(days)) for days in range(3650)]


def read(path: Path) -> list[dict]:
    with gzip.open(path) as lines:
        return [orjson.loads(line) for line in lines]


def blend(encounters: Iterable[dict], count: int, seed: int) -> Iterator[dict]:
    """`count` records, each most of one encounter and a little of another, with ids that no other seed gives.

    A patient's records share their main encounter. They share its tags and outcomes too, so copy those to change them.
    """
    return islice(_records(list(encounters), seed), count)


def _records(encounters: list[dict], seed: int) -> Iterator[dict]:
    random = Random(seed).random
    kept, borrowed = {}, {}

    def some_facts(drawn: dict, source: int, chance: float) -> dict:
        key = source * DRAWS + int(random() * DRAWS)
        if key not in drawn:
            drawn[key] = _thin(encounters[source], chance, random)
        return drawn[key]

    for patient in numbers():
        source = int(random() * len(encounters))
        main, patient_id = encounters[source], f"b{seed}-{patient}"
        shift, day = int(random() * 9) - 4, int(random() * (len(DAYS) - 400))
        for visit in range(1, VISITS[int(random() * len(VISITS))] + 1):
            record = {**main, "patient_id": patient_id, "encounter_id": f"{patient_id}-{visit}"}
            record["start"], record["sequence"] = DAYS[day], visit
            day += 1 + int(random() * 100)
            if "age" in main:
                record["age"] = min(abs(main["age"] + shift), 110)
            ours = some_facts(kept, source, KEPT)
            theirs = some_facts(borrowed, int(random() * len(encounters)), BORROWED)
            for field in CODE_FIELDS:
                if field in ours:
                    record[field] = list(ours[field] | theirs[field] if field in theirs else ours[field])
            record["observations"] = theirs["observations"] | ours["observations"]
            yield record


def _thin(encounter: dict, chance: float, random) -> dict:
    """Some of an encounter's facts. The main one keeps the first code of each field: its principal diagnosis, say."""
    facts = {
        field: {code: None for rank, code in enumerate(codes) if (rank == 0 and chance == KEPT) or random() < chance}
        for field in CODE_FIELDS
        if (codes := encounter.get(field))
    }
    observations = encounter.get("observations", {}).items()
    return facts | {"observations": {name: value for name, value in observations if random() < chance}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path, help="real encounters, as gzipped JSON Lines")
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for blended in blend(read(options.path), options.count, options.seed):
        sys.stdout.buffer.write(orjson.dumps(blended, option=orjson.OPT_APPEND_NEWLINE))
