"""What a model's card says once the model has been converted from an earlier format."""

from typing import Any

_ADVICE = (
    "Nearcase 0.1.0 trained this model. It now ranks by the present score, which was never measured on it, "
    "and it has learnt nothing from histories. Train again."
)


def converted_card(card: dict[str, Any]) -> dict[str, Any]:
    """A default model of format 1 loses its retrieval scores, which were those of a ranking that is gone."""
    if card["settings"]["method"] != "default" or "retriever" in card["skipped"]:
        return card
    prediction = "".join(card["verdict"].partition("Prediction")[1:])
    return card | {
        "scores": {task: scores for task, scores in card["scores"].items() if task != "retrieval"},
        "verdict": f"{_ADVICE} {prediction}".strip(),
        "notices": [*card["notices"], {"code": "train_again", "detail": _ADVICE, "items": []}],
    }
