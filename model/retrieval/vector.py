"""The vector that the index keeps for each encounter: all that the score needs to know of it.

| Bytes | What they hold |
|---|---|
| 12 | The header: the counts of its own facts and of its history's, earlier encounters, days since the last, and age |
| 4 for each fact | The keys, its own first |
| 1 for each fact | The values |
| The forecast's width | What the encoder forecasts from the presentation alone |
| The same again | Where there is a history, what it forecasts with that too |

Vectors are made again whenever this layout changes, so no model depends on it.
"""

import math
import struct
from array import array

from ehr.encounter import Encounter
from ehr.history import History
from model.retrieval.facts import Facts

_HEADER = struct.Struct("<4Hf")
OWN_FACTS, HISTORY_FACTS, ENCOUNTERS, GAP = range(4)  # places in the header, as 16-bit numbers
AGE_AT, KEYS_AT = 8, _HEADER.size  # in bytes
NO_GAP = MOST = 0xFFFF


def pack(encounter: Encounter, history: History, own: Facts, earlier: Facts, forecasts: bytes) -> bytes:
    gap = NO_GAP if history.gap_days is None else min(round(history.gap_days), MOST - 1)
    header = _HEADER.pack(len(own), len(earlier), min(history.encounters, MOST), gap, encounter.get("age", math.nan))
    facts = own | earlier if earlier else own
    vector = b"".join((header, array("I", facts), bytes(facts.values()), forecasts))
    return vector + bytes(-len(vector) % 8)  # whole words, so that the next vector's numbers are aligned
