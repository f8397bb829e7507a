"""Takes each part of the default retrieval model away in turn, and scores on patients held back from a training file.

python -m benchmarks.retrieval_ablation SET [VARIANT...] [--shared DIR] [--kind full|brief|history]
"""

import argparse
from functools import cache
from pathlib import Path

from app.evaluation.retrieval import retrieval_truth
from app.query.candidates import Lengths
from app.query.rank import index_of, rank
from benchmarks.validation import SETS, TERMINOLOGY, Validation
from benchmarks.weights import TARGETS
from model.likeness import Likeness
from model.metrics import COHORT
from model.retrieval.default import Recipe
from model.retrieval.hashing import HashSettings
from model.retrieval.profile import ProfileSettings

QUERIES = 2_000
HEAVY, LIGHT = ProfileSettings().regularisations
TRAINING = {
    "default": Recipe(),
    "heavy-dropout-only": Recipe(profile=ProfileSettings(regularisations=(HEAVY,))),
    "light-dropout-only": Recipe(profile=ProfileSettings(regularisations=(LIGHT,))),
    "no-refit": Recipe(profile=ProfileSettings(refit=False)),
    "random-codes": Recipe(hashing=HashSettings(rate=0, epochs=1)),
}
WITHOUT = {f"no-{part}": {part: 0} for part in ("age", "results", "findings", "history", "treatment", "outcome")}
VARIANTS = [*TRAINING, *WITHOUT, "no-holders", "every-row"]


def lengths_of(variant, retriever, stored):
    usual = Lengths.of(retriever, stored, reweighted=False)
    return {"no-holders": usual._replace(holders=0), "every-row": Lengths(stored, stored, 0)}.get(variant, usual)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("variants", nargs="*", default=VARIANTS, metavar="VARIANT", help=", ".join(VARIANTS))
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--kind", choices=["full", "brief", "history"], default="full")
    args = parser.parse_args()
    validation = Validation.of(args.shared, args.set)
    stored = validation.stored

    @cache
    def trained(recipe):
        retriever = validation.train(recipe)
        return retriever, index_of(retriever, stored)

    default = trained(Recipe())[0]
    encounters, histories = validation.queries(args.kind, default, QUERIES)
    likeness, truth = (
        Likeness(stored, default.features),
        retrieval_truth(default.label_set, stored, encounters, TERMINOLOGY),
    )
    print("| Variant |", *(f"{metric} |" for metric in TARGETS))
    for variant in args.variants:
        retriever, index = trained(TRAINING.get(variant, Recipe()))
        lengths, queries = (
            lengths_of(variant, retriever, len(stored)),
            retriever.queries(encounters, histories, WITHOUT.get(variant)),
        )
        found = [rank(retriever, index, query, COHORT, lengths=lengths).ids for query in queries]
        scores = likeness.scores(encounters, {variant: found})[variant] | truth.scores(found)
        means = (scores[metric].mean() for metric in TARGETS)
        print(f"| `{variant}` |", *("|" if mean is None else f"{mean:.3f} |" for mean in means), flush=True)


if __name__ == "__main__":
    main()
