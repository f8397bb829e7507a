"""A model as one versioned, checksummed safetensors file. It holds tensors and JSON, so reading it runs no code."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import orjson
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from ehr.errors import NearcaseError
from model.prediction.predictor import Predictor
from model.retrieval.retriever import Retriever
from model.upgrade import from_format_1

VERSION = 2
_BLANK = "0" * 64


@dataclass(frozen=True)
class Model:
    id: str
    retriever: Retriever | None
    predictor: Predictor | None
    card: dict[str, Any]
    # Fingerprints of the records that training saw, by which `evaluate` keeps their patients out of a test.
    seen: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64), repr=False, compare=False)


def named(model: Model) -> Model:
    """The same model, under the id that its content gives it."""
    return replace(model, id="m-" + hashlib.sha256(to_bytes(replace(model, id=""))).hexdigest()[:8])


def to_bytes(model: Model) -> bytes:
    """The checksum is that of the whole file while zeros stand in its place."""
    description: dict[str, Any] = {"id": model.id, "card": model.card}
    tensors = {"seen": torch.from_numpy(model.seen)}
    for name, part in (("retriever", model.retriever), ("predictor", model.predictor)):
        if part is not None:
            description[name], own = part.state()
            tensors |= {f"{name}.{key}": tensor.detach().cpu().contiguous() for key, tensor in own.items()}
    tensors["description"] = torch.frombuffer(bytearray(orjson.dumps(description)), dtype=torch.uint8)
    data = safetensors.torch.save(tensors, {"nearcase": f"{VERSION}:{_BLANK}"})
    return data.replace(_BLANK.encode(), hashlib.sha256(data).hexdigest().encode(), 1)


def from_bytes(data: bytes) -> Model:
    version = _verify(data)
    try:
        tensors = safetensors.torch.load(data)
        description = orjson.loads(tensors["description"].numpy().tobytes())
        if version == 1:
            from_format_1(description, tensors)
        retriever, predictor = (description.get(name) for name in ("retriever", "predictor"))
        return Model(
            description["id"],
            retriever and Retriever.from_state(retriever, _under("retriever.", tensors)),
            predictor and Predictor.from_state(predictor, _under("predictor.", tensors)),
            description["card"],
            tensors["seen"].numpy(),
        )
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise NearcaseError("bad_model", "The model file does not hold a whole model.") from error


def _verify(data: bytes) -> int:
    """Checks the file, and gives the number of its format."""
    try:
        header = orjson.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        number, checksum = header["__metadata__"]["nearcase"].split(":")
        version = int(number)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise NearcaseError("bad_model", "This is not a Nearcase model file, or its start is damaged.") from None
    if not 1 <= version <= VERSION:
        detail = f"The model file has format {version}, and this release reads up to {VERSION}. Upgrade Nearcase."
        raise NearcaseError("bad_model", detail)
    if hashlib.sha256(data.replace(checksum.encode(), _BLANK.encode(), 1)).hexdigest() != checksum:
        raise NearcaseError("bad_model", "The model file is damaged: its checksum does not match. Export it again.")
    return version


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
