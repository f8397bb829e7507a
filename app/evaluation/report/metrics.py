"""Each metric in words. docs/evaluation.md defines them."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    meaning: str


def in_words(labels: str) -> dict[str, Metric]:
    """`labels` are what the model was trained to make neighbours agree on, such as "medications"."""
    return {
        "likeness": Metric("Likeness", "The mean of the scores of diagnoses, results and age that apply to a query"),
        "principal@10": Metric("Same main diagnosis", "The 10 nearest have the query's main diagnosis"),
        "rare@10": Metric("Same rare diagnosis", "The same, where 20 stored encounters or fewer have it"),
        "same_reason@10": Metric("Same reason for the visit", "The 10 nearest have the same principal category"),
        "category@50": Metric("Same category in the cohort", "The 50 nearest have the main diagnosis's category"),
        "both@10": Metric("Both main diagnoses", "The 10 nearest have the query's first two categories"),
        "abnormal@10": Metric("Same unusual result", "The 10 nearest share the query's most extreme result"),
        "age@10": Metric("Similar age", "The 10 nearest are within 5 years and a fifth of the query's age"),
        "drug_skill@10": Metric(
            f"True shares of {labels}, 10 nearest", "The gain on the overall shares, with the noise of sampling removed"
        ),
        "drug_skill@50": Metric(f"True shares of {labels}, 50 nearest", "The same for a larger cohort"),
        "ndcg@10": Metric(f"Same {labels}", f"The 10 nearest had the query's {labels}, the closest first"),
        "diagnosis_overlap@10": Metric("Shared diagnoses", "The overlap in diagnosis categories with the 10 nearest"),
        "cohort_skill@50": Metric(
            f"Cohort's forecast of {labels}", "The gain of the 50 nearest on the overall shares, noise included"
        ),
        "map@10": Metric(f"Any shared {labels}", f"Neighbours who share any of the {labels} come first"),
        "recall@10": Metric("Next diagnoses found", "Listed categories that were in the top 10"),
        "new_recall@10": Metric("New diagnoses found", "The same for categories that are new to the patient"),
        "principal@5": Metric("Principal diagnosis found", "The principal category was in the top 5"),
    }
