"""What a query and a neighbour have in common."""

import math
from collections.abc import Container

from ehr.encounter import Encounter
from model.features import token
from model.observations import fact, facts
from model.retrieval.facts import FactReader


class Findings:
    """A query's codes, with their ancestors, and its notable observations. The rarer each is, the more it weighs."""

    def __init__(self, encounter: Encounter, reader: FactReader) -> None:
        self.features = features = reader.features
        self.unusual = reader.settings.unusual
        self.nodes = {
            field: {node for code in codes for node in self.features.lineage(code)}
            for field in features.fields
            if (codes := encounter.get(field))
        }
        self.flags = [name for name, value, _ in facts(encounter) if value is True]
        self.results = self._unusual_results(encounter)

    def shared_with(self, other: Encounter) -> list[str]:
        shares = self.features.shares
        found: dict[str, float] = {}  # the share of patients who have each
        implied: set[str] = set()
        for field, nodes in self.nodes.items():
            for code in other.get(field, ()):
                line = self.features.lineage(code)
                for depth, node in enumerate(line):
                    if node in nodes:
                        found[node] = shares.get(token(field, node), 0)
                        implied.update(line[depth + 1 :])
                        break
        for name in self.flags:
            if other.get("observations", {}).get(name) is True:
                found[name] = shares.get(token("flag", name, "True"), 0)
        for result, (_, theirs) in self._unusual_results(other, self.results).items() if self.results else ():
            name, own = self.results.get(result, ("", 0))
            if own * theirs > 0:
                found[name] = math.erfc(min(abs(theirs), abs(own)) / 2**0.5)
        return sorted(found.keys() - implied, key=lambda name: (found[name], name))

    def _unusual_results(
        self, encounter: Encounter, only: Container[str] | None = None
    ) -> dict[str, tuple[str, float]]:
        """By the model's name for each: the record's name for it, and its normal score."""
        found, analyte = {}, self.features.terminology.analyte
        for name, given in encounter.get("observations", {}).items():
            if given is not True and (only is None or analyte(name) in only):
                reading = self.features.read(*fact(name, given))
                if reading.score and abs(reading.score) >= self.unusual:
                    found[reading.name] = name, reading.score
        return found
