"""What a query and a neighbour have in common."""

import math

from ehr.encounter import Encounter
from model.features import Features, token
from model.observations import facts

ABNORMAL = 1.28  # the normal score beyond which lie the highest and the lowest tenth of the training values


class Findings:
    """A query's codes, with their ancestors, and its notable observations. The rarer each is, the more it weighs."""

    def __init__(self, encounter: Encounter, features: Features) -> None:
        self.features, lineage = features, features.terminology.lineage
        self.nodes = {
            field: {node for code in codes for node in lineage(code)}
            for field in features.fields
            if (codes := encounter.get(field))
        }
        self.flags = [name for name, value, _ in facts(encounter) if value is True]
        scores = ((fact[0], features.read(*fact).score) for fact in facts(encounter) if fact[1] is not True)
        self.abnormal = [(name, score) for name, score in scores if abs(score) >= ABNORMAL]

    def shared_with(self, other: Encounter) -> list[str]:
        lineage, shares = self.features.terminology.lineage, self.features.shares
        found: dict[str, float] = {}  # the share of patients who have each
        implied: set[str] = set()
        for field, nodes in self.nodes.items():
            for code in other.get(field, ()):
                line = lineage(code)
                for depth, node in enumerate(line):
                    if node in nodes:
                        found[node] = shares.get(token(field, node), 0)
                        implied.update(line[depth + 1 :])
                        break
        theirs = other.get("observations", {})
        for name in self.flags:
            if theirs.get(name) is True:
                found[name] = shares.get(token("flag", name, "True"), 0)
        for name, own in self.abnormal:
            if (given := theirs.get(name)) is not None:
                value, unit = (given["value"], given.get("unit", "")) if isinstance(given, dict) else (given, "")
                score = self.features.read(name, value, unit).score
                if abs(score) >= ABNORMAL and score * own > 0:
                    found[name] = math.erfc(min(abs(score), abs(own)) / 2**0.5)
        return sorted(found.keys() - implied, key=lambda name: (found[name], name))
