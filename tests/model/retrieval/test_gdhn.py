import math

import numpy as np
import pytest
import torch

from ehr.terminology.trees import Concept, Terminology
from model.bags import Bags, Examples
from model.retrieval import sparse_rmsprop
from model.retrieval.gdhn import LabelEncoder, PatientEncoder, continuation, objective, pair, train_gdhn
from model.retrieval.labels import label_graph, label_matrix, labeller, too_fine
from model.training import Schedule, silent

TERMS = Terminology([Concept(f"ndc:{n}", maps_to="atc:C03CA01") for n in range(13)])


def test_pair_loss_follows_the_equation():
    a, b = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0))
    s = torch.eye(4, dtype=torch.bool)
    inner = [(float(a[i] @ b[j]), i == j) for i in range(4) for j in range(4)]
    expected = sum(16 / (4 if same else 12) * (math.log1p(math.exp(x)) - same * x) for x, same in inner)
    assert float(pair(a, b, s)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("labels", [torch.zeros(4, 3), torch.ones(4, 3)], ids=["no similar pair", "all similar"])
def test_a_one_sided_batch_gives_finite_gradients(labels):
    encoder, h = LabelEncoder(torch.eye(3), 16), torch.ones(4, 16, requires_grad=True)
    objective(h, encoder(labels), labels).backward()
    assert all(weight.grad.isfinite().all() for weight in (h, *encoder.parameters()))


def test_the_label_encoder_follows_the_equation():
    graph, labels = torch.rand(5, 5), torch.tensor([[1.0, 0, 0, 1, 0], [0, 0, 0, 1, 0]])
    encoder = LabelEncoder(graph, 8)
    nodes = encoder.out((graph @ (graph @ encoder.w0).relu() @ encoder.w1).relu())
    torch.testing.assert_close(encoder(labels, 2), torch.stack([nodes[0] + nodes[3], 2 * nodes[3]]).tanh())


def train_briefly(device):
    """Most of the 150 features are in few batches, and some rows have no label, no feature, or one feature twice."""
    random = np.random.default_rng(0)
    ends = np.cumsum([0, *random.integers(7, size=300)], dtype=np.int32)
    columns = (150 * random.random(ends[-1]) ** 4).astype(np.int32)
    inputs = Bags(columns, random.normal(size=ends[-1]).astype(np.float32), ends)
    labels = [{str(column // 3) for column in own[:3]} for own in np.split(columns, ends[1:-1])]
    encoder, curve = train_gdhn(Examples(inputs, labels, 250, 150), 16, 0, silent, device, Schedule(3, 3, 32))
    return encoder.state_dict(), [epoch["validation"] for epoch in curve]


def test_the_sparse_training_takes_the_steps_of_the_plain_one():
    (sparse, sparse_curve), (plain, plain_curve) = map(train_briefly, ("cpu", "cpu:0"))  # the second runs as a GPU does
    assert sparse_curve == pytest.approx(plain_curve, rel=1e-5)
    torch.testing.assert_close(sparse, plain, rtol=0, atol=2e-5)  # a single step moves a weight by 1e-4 to 1e-3
    assert all(weight.is_contiguous() for weight in sparse.values())


def test_the_number_of_threads_does_not_change_the_weights(monkeypatch):
    alone = train_briefly("cpu")[0]
    monkeypatch.setattr(sparse_rmsprop, "_WEIGHTS_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.testing.assert_close(train_briefly("cpu")[0], alone, rtol=0, atol=0)


def test_label_graph_follows_the_equation():
    labels = label_matrix([{"a", "b"}, {"a", "b"}, {"c"}, {"a", "c"}], {"a": 0, "b": 1, "c": 2})
    own = np.log([[4 / 3, 4 / 3, 1], [4 / 3, 2, 1], [1, 1, 2]]) + np.eye(3)  # a and c meet less often than by chance
    assert label_graph(labels).numpy() == pytest.approx(own / np.sqrt(np.outer(own.sum(1), own.sum(1))), abs=1e-6)


def test_beta_rises_every_20th_epoch():
    assert [continuation(epoch) for epoch in (0, 19, 20, 39, 60)] == [1, 1, 2**0.5, 2**0.5, 2]


def test_the_width_is_half_the_features_up_to_a_bound():
    with torch.device("meta"):
        assert [len(PatientEncoder(features, 64).bias) for features in (600, 100_000)] == [300, 2_048]


@pytest.mark.parametrize(
    ("field", "level", "codes", "expected"),
    [
        ("medications", None, [f"ndc:{n}" for n in range(13)], {"atc:C03CA"}),
        ("medications", 2, ["atc:C03CA01", "drug:insulin"], {"atc:C03", "drug:insulin"}),
        ("medications", None, ["atc:B05XA03"], set()),
        ("diagnoses", None, ["icd10cm:I50.23", "icd9cm:E849.7"], {"icd10cm:I50", "icd9cm:E849"}),
        ("diagnoses", 1, ["icd10cm:I50.23"], {"icd10cm:I00-I99"}),
        ("diagnoses", 4, ["icd10cm:I50.23", "icd10cm:I10"], {"icd10cm:I50.2", "icd10cm:I10"}),
        ("procedures", 1, ["cpt:93306"], {"cpt:93306"}),
    ],
)
def test_labels_count_at_their_level_and_ignored_ones_take_their_descendants(field, level, codes, expected):
    assert labeller(TERMS, field, level, ["atc:B05"])({field: codes}) == expected


def test_labels_are_too_fine_when_only_a_patients_own_stays_are_similar():
    records = [{"patient_id": str(row // 2)} for row in range(100)]
    assert too_fine(records, [{str(row // 2)} for row in range(100)])[0]["code"] == "labels_too_fine"
    assert not too_fine(records, [{str(row // 10)} for row in range(100)])
