import hashlib
import pickle
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from app.indexing.encoding import encode
from ehr.errors import NearcaseError
from ehr.history import histories_among
from ehr.terminology.trees import Terminology
from model import file
from model.file import from_bytes, named, to_bytes


@pytest.fixture(scope="module")
def data(model):
    return memoryview(to_bytes(model))  # which, unlike bytes, has a short repr


def refusal(data):
    with pytest.raises(NearcaseError) as caught:
        from_bytes(bytes(data))
    assert caught.value.code == "bad_model"
    return caught.value.detail


def test_a_model_comes_back_the_same(model, data, records):
    again = from_bytes(bytes(data))
    assert (again.id, again.card) == (model.id, model.card) and to_bytes(again) == data
    histories = histories_among(records)
    assert encode(again.retriever, records, histories) == encode(model.retriever, records, histories)
    question = records[:1], 10, None, Terminology()
    assert again.predictor.predict(*question) == model.predictor.predict(*question)


@pytest.mark.parametrize("part", ["retriever", "predictor"])
def test_a_model_may_lack_one_part_and_its_id_follows_its_content(model, part):
    half = from_bytes(to_bytes(named(replace(model, **{part: None}))))
    assert getattr(half, part) is None and half.id != model.id == named(model).id


def test_the_file_holds_no_patient_id(data, records):
    content = bytes(data)
    assert not any(record["patient_id"].encode() in content for record in records[::10])


@given(st.data())
def test_any_changed_bit_or_cut_is_refused(data, draw):
    place = draw.draw(st.integers(0, 200) | st.integers(0, len(data) - 1))
    damaged = bytearray(data)
    damaged[place] ^= 1 << draw.draw(st.integers(0, 7))
    assert refusal(damaged) and refusal(data[:place])


@pytest.mark.parametrize(
    "foreign", [b"", b"{}", b"\x02" + bytes(7) + b"[]", pickle.dumps({}), safetensors.torch.save({"w": torch.ones(2)})]
)
def test_a_foreign_file_is_refused(foreign):
    assert "not a Nearcase model" in refusal(foreign)


def test_a_newer_format_asks_for_an_upgrade(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file, "VERSION", file.VERSION + 1)
        newer = to_bytes(model)
    assert "Upgrade" in refusal(newer)


def test_a_right_checksum_over_something_else_is_refused():
    blank = safetensors.torch.save({"w": torch.ones(2)}, {"nearcase": f"{file.VERSION}:{'0' * 64}"})
    assert "whole model" in refusal(blank.replace(b"0" * 64, hashlib.sha256(blank).hexdigest().encode()))
