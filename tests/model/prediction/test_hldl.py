"""The network against the paper's equations, written out one node at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ehr.terminology.trees import Terminology
from model.bags import Bags
from model.prediction.history import Cases, Listings, Table, histories, targets
from model.prediction.hldl import HLDL
from model.prediction.nodes import Nodes, common_nodes, paths
from model.prediction.settings import PUBLISHED, RECENCY, SPARE
from model.training import seeded

TERMS = Terminology()
CODES = [f"icd9cm:{code}" for code in ("428.0", "427.31", "250.00", "280.9", "V58.61", "E849.7", "410")]
NODES = Nodes(common_nodes([paths({"diagnoses": [*CODES, "icd10cm:C50.1"]}, TERMS)] * 2))
WIDTH = len(NODES.at)


def table_of(encounters):
    """Encounter i has the one token i."""
    spares, count = ({}, {}, {}), len(encounters)
    listed = [NODES.listed(paths(e, TERMS), e.get("diagnoses_ranked", True), spares) for e in encounters]
    bags = Bags(np.arange(count, dtype=np.int32), np.ones(count, np.float32), np.arange(count + 1, dtype=np.int32))
    return Table(bags, Listings(listed))


def case(target, length):
    return Cases(*np.array([[target], [length], [NODES.systems["icd9cm"]]]))


def degrees_of(encounter):
    d = targets(table_of([encounter]), case(0, 1), WIDTH)[0]
    return {(len(NODES.at[column]) - 1, NODES.at[column][-1]): float(d[column]) for column in d.nonzero()[:, 0]}


def test_the_target_is_the_papers_example():
    assert degrees_of({"diagnoses": CODES[:3]}) == pytest.approx(
        {
            (1, "icd9cm:390-459"): 2 / 3,
            (1, "icd9cm:240-279"): 1 / 3,
            (2, "icd9cm:420-429"): 2 / 3,
            (2, TERMS.levels("icd9cm:250").block): 1 / 3,
            (3, "icd9cm:428"): 1 / 2,
            (3, "icd9cm:427"): 1 / 3,
            (3, "icd9cm:250"): 1 / 6,
        }
    )


def test_unranked_diagnoses_weigh_the_same():
    found = degrees_of({"diagnoses": CODES[:3], "diagnoses_ranked": False})
    assert [degree for (level, _), degree in found.items() if level == 3] == pytest.approx([1 / 3] * 3)


def test_a_chapter_with_no_blocks_is_a_node_at_both_levels_and_other_systems_stay_out():
    found = degrees_of({"diagnoses": ["icd10cm:C50.1", "icd9cm:280.9"]})
    assert found == {(1, "icd9cm:280-289"): 1, (2, "icd9cm:280-289"): 1, (3, "icd9cm:280"): 1}


def test_spare_places_never_spill_into_the_next_level():
    spares = ({}, {}, {})
    rare = paths({"diagnoses": [f"icd9cm:{code}" for code in range(140, 240)]}, TERMS)
    columns = NODES.listed(rare, True, spares)[::4]
    assert len(spares[2]) == SPARE and len(set(columns)) == len(columns)
    assert all(NODES.at[column] == () for column in columns)


@given(st.lists(st.lists(st.sampled_from(CODES), unique=True), min_size=2, max_size=6))
def test_a_history_is_summed_as_a_plain_loop_sums_it(lists):
    encounters = [{"diagnoses": codes} for codes in lists]
    length = len(encounters) - 1
    rows = list(reversed(range(length)))
    batch = histories(table_of(encounters), case(length, length), WIDTH)
    weights = RECENCY ** np.arange(length) / (RECENCY ** np.arange(length)).sum()
    assert batch.tokens.columns.tolist() == rows
    assert batch.tokens.weights == pytest.approx(weights, abs=1e-6)
    expected = {}
    for lag, row in enumerate(rows):
        own = degrees_of(encounters[row])
        for node, degree in own.items():
            facts = np.array([1, degree, node[1] == TERMS.levels(lists[row][0])[node[0] - 1]])
            expected[node] = expected.get(node, 0) + np.r_[1, facts * (lag == 0), facts * weights[lag]]
    assert len(batch.nodes) == len(expected)
    for column, found in zip(batch.nodes.tolist(), batch.mentions.numpy(), strict=True):
        count, *rest = expected[len(NODES.at[column]) - 1, NODES.at[column][-1]]
        assert found == pytest.approx([np.log(count), *rest, np.log(length)], abs=1e-5)


@pytest.mark.parametrize("distributions", [True, False])
@torch.no_grad()
def test_the_published_network_and_loss_follow_the_equations(distributions):
    with seeded(0):
        network = HLDL(2, NODES.tree(), replace(PUBLISHED, width=8)).eval()
        for weight in network.parameters():
            weight.normal_(0, 0.3)
    table = table_of([{"diagnoses": CODES[3:]}, {"diagnoses": CODES[:3]}])
    output, d = network(histories(table, case(1, 1), WIDTH)), targets(table, case(1, 1), WIDTH)
    d = d if distributions else d.sign()

    x = network.embedding[0]
    h = [network.W[0](x).relu()]
    for W in network.W[1:]:
        h.append(W(torch.cat([h[-1], x])).relu())
    local = torch.cat([V(U(own).relu()) for U, V, own in zip(network.U, network.V, h, strict=True)]).exp()
    column = {node: place for node, place in NODES.column.items() if node[0] == "icd9cm"}
    g = {node: float(network.W_g(h[2]).sigmoid()[place]) for node, place in column.items()}
    peers = {node: [other for other in column if len(other) == len(node)] for node in column}
    p = {node: float(local[column[node]] / sum(local[column[other]] for other in peers[node])) for node in column}

    loss = 0
    for node, place in column.items():
        mixed = (p[node] + g[node]) / sum(p[other] + g[other] for other in peers[node])
        assert float(network.degrees(output)[0, place]) == pytest.approx(mixed, abs=1e-5)
        u = float(d[0, place] > 0)
        degree = float(d[0, place])
        hierarchy = sum(p[node] * (1 - p[node[:depth]]) for depth in range(2, len(node)))
        loss += -degree * np.log(g[node]) + (g[node] - u) ** 2 + 2 * (-degree * np.log(p[node]) + hierarchy)
    assert float(network.loss(output, d)) == pytest.approx(loss, rel=1e-4)
