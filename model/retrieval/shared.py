"""What a query and a neighbour have in common."""

import math
from collections.abc import Container

from ehr.encounter import Encounter
from model.features import token
from model.observations import fact
from model.retrieval.facts import FactReader


class Findings:
    """A query's codes with their ancestors, its flags that are true, and its unusual results."""

    def __init__(self, encounter: Encounter, reader: FactReader) -> None:
        self.features = features = reader.features
        self.unusual = reader.settings.unusual
        # Each code and flag has the share of the training patients who had it.
        self.codes = {
            field: {
                node: features.shares.get(token(field, node), 0) for code in codes for node in features.lineage(code)
            }
            for field in features.fields
            if (codes := encounter.get(field))
        }
        observations = encounter.get("observations", {})
        self.flags = {
            name: features.shares.get(token("flag", name, "True"), 0)
            for name, given in observations.items()
            if fact(name, given)[1] is True
        }
        self.results = self._unusual_results(encounter)

    def shared_with(self, other: Encounter) -> list[str]:
        """The rarest come first. A code's ancestors are implied by it, and are left out."""
        observations, lineage = other.get("observations", {}), self.features.lineage
        found = {name: share for name, share in self.flags.items() if observations.get(name) is True}
        implied: list[str] = []
        for field, shares in self.codes.items():
            for line in map(lineage, other.get(field, ())):
                for node in line:
                    if node in shares:
                        found[node] = shares[node]
                        implied += line[line.index(node) + 1 :]
                        break
        for result, (_, theirs) in self._unusual_results(other, self.results).items() if self.results else ():
            name, own = self.results.get(result, ("", 0))
            if own * theirs > 0:
                found[name] = math.erfc(min(abs(theirs), abs(own)) / 2**0.5)
        return sorted(sorted(found.keys() - implied), key=found.__getitem__)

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
