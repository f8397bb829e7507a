"""Model switches under mixed reads and writes on two workers."""

import itertools
import re
from collections import Counter
from urllib.parse import quote

from benchmarks.trials.rig import reindex, repeating
from tests.support.site import copy_of

NEW_CONNECTION = {"Connection": "close"}  # so that requests spread over the workers


def switches(rig, count):
    # Writes carry a tag that the reads exclude, so each model has one right list of neighbours.
    unwritten = {"diagnoses": {"none": ["local:written"]}}
    query, right = rig.records[0], {}
    for model in rig.models[::-1]:
        rig.activate(model)
        right[model.id] = rig.retrieve(query, filter=unwritten)["neighbors"]
    numbers, seen = itertools.count(), Counter()
    with rig.server("--workers", "2") as server, server.client(rig.key) as http:
        http.headers.update(NEW_CONNECTION)

        def read():
            answer = rig.retrieve(query, http, filter=unwritten)
            assert answer["neighbors"] == right[answer["model"]], "an answer mixes two models"
            http.post("/predict", json={"patient_id": query["patient_id"]}).raise_for_status()
            seen[answer["model"]] += 1

        def write():
            name = f"w/%2F {next(numbers)}"
            record = copy_of(query, name, diagnoses=["local:written"], tags={"name": name})
            http.post("/encounters", json=[record]).raise_for_status()
            assert rig.found(query, http, filter={"tags": {"name": [name]}}) == [f"{name}-1"], "a write was not seen"
            http.delete(f"/patients/{quote(name, safe='')}").raise_for_status()
            assert rig.found(query, http, filter={"tags": {"name": [name]}}) == [], "a delete was not seen"

        with repeating(read, write):
            for number in range(count):
                model = rig.models[(number + 1) % 2]
                assert reindex(http, model=model.id)["state"] == "done"
                assert rig.retrieve(query, http)["model"] == model.id
        counted = re.search(r'route="/predict",status="200"} (\d+)', http.get("/metrics").text)
        assert int(counted[1]) == seen.total(), "the workers' metrics do not add up"
        assert server.stop() == 0
    return (
        f"{count} switches during {2 * seen.total() + 4 * next(numbers):,} requests. None failed, or mixed two models"
    )
