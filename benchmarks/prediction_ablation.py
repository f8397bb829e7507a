"""Takes each addition to HLDL away in turn, and scores on patients of diabetes130's training file that it held back.

python -m benchmarks.prediction_ablation [--shared DIR] [--seed N] [--synthetic PATIENTS] [VARIANT...]

diabetes130 has no dates, so no-gaps differs from the default only on synthetic patients.
"""

import argparse
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from app.evaluation.prediction import answers, next_encounters, truth_of
from app.evaluation.split import HoldOut, flat
from benchmarks.blend import read
from ehr.synthetic import generate
from ehr.terminology.trees import Terminology
from model.metrics import prediction_scores
from model.prediction.history import by_patient
from model.prediction.settings import PUBLISHED, PredictorSettings
from model.prediction.training import fit_predictor, prepare
from model.training import silent

DEFAULT = PredictorSettings()
VARIANTS = {
    "default": DEFAULT,
    "published": PUBLISHED,
    "no-recurrence": replace(DEFAULT, recurrence=False),
    "no-presentation": replace(DEFAULT, presentation=False),
    "no-gaps": replace(DEFAULT, gaps=False),
    "no-shortcut": replace(DEFAULT, shortcut=False),
    "no-pretraining": replace(DEFAULT, pretraining=0),
    "no-regularisation": replace(DEFAULT, dropout=0, decay=0, average=0),
    "published-loss": replace(DEFAULT, rho=0.5, hierarchy_loss=True, cross_entropy=False, tau=2.0),
}


@torch.no_grad()
def log_loss(network, data) -> float:
    """Of the categories' degrees on the validation cases. It separates close variants, which the top 10 cannot."""
    first = data.nodes.ends[1]
    batches = data.validation_batches("cpu")
    total = sum(float((d * (network.degrees(network(batch)) + 1e-6).log())[:, first:].sum()) for batch, d in batches)
    return -total / len(data.validation.target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "variants",
        nargs="*",
        default=[name for name in VARIANTS if name != "no-gaps"],
        metavar="VARIANT",
        help=", ".join(VARIANTS),
    )
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--synthetic", type=int, metavar="PATIENTS", help="in place of diabetes130")
    args = parser.parse_args()

    terminology, rule = Terminology(), HoldOut(0, None)
    path = args.shared / "data/diabetes130/train.jsonl.gz"
    patients = by_patient(generate(args.synthetic) if args.synthetic else read(path))
    train, validation, scored = (
        [p for p in patients if rule.draw(p) % 20 in own] for own in (range(7, 20), (5, 6), range(5))
    )
    cases = next_encounters(scored)
    truths, owners = [truth_of(case, terminology) for case in cases], [case.following["patient_id"] for case in cases]

    @cache
    def prepared(presentation: bool, gaps: bool):
        return prepare(
            flat(train), flat(validation), terminology, replace(DEFAULT, presentation=presentation, gaps=gaps)
        )

    print(f"{len(cases):,} cases. In brackets, the 95% interval of the difference from the first row.\n")
    print("| Variant | recall@10 | new_recall@10 | principal@5 | Log loss | Calibration error | CPU seconds |")
    print("|---" * 7 + "|", flush=True)
    first = None
    for name in args.variants:
        settings = replace(VARIANTS[name], seed=args.seed)
        data, start = prepared(settings.presentation, settings.gaps), time.process_time()
        predictor = fit_predictor(data, settings, silent, "cpu")
        seconds = time.process_time() - start
        _, rankings, calibration = answers(predictor, cases, terminology, silent)
        scores = prediction_scores(truths, rankings)
        cells = [f"{score.mean():.3f}" for score in scores.values()]
        if first:
            leads = ((scores[metric] - first[metric]).interval(owners) for metric in scores)
            cells = [f"{cell} ({low:+.3f}, {high:+.3f})" for cell, (low, high) in zip(cells, leads, strict=True)]
        first = first or scores
        error = max(level["error"] for level in calibration.values())
        cells += [f"{log_loss(predictor.network, data):.3f}", f"{error:.3f}", f"{seconds:.0f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
