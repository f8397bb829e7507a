"""The time of one prediction on one thread, without HTTP, on histories of diabetes130.

python -m benchmarks.prediction_speed [--shared DIR]
"""

import argparse
import time
from pathlib import Path
from statistics import median

import torch

from app.evaluation.prediction import next_encounters
from benchmarks.blend import read
from ehr.terminology.trees import Terminology
from model.prediction.history import by_patient
from model.prediction.settings import PredictorSettings
from model.prediction.training import train_predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    folder = parser.parse_args().shared / "data/diabetes130"
    torch.set_num_threads(1)
    terminology, train, test = Terminology(), read(folder / "train.jsonl.gz"), read(folder / "test.jsonl.gz")
    # The time depends on the network's size, and not on how long it was trained.
    predictor = train_predictor(train, [], terminology, PredictorSettings(pretraining=0, epochs=1))

    def milliseconds(history) -> float:
        start = time.perf_counter()
        predictor.predict(history, 10, None, terminology)
        return 1e3 * (time.perf_counter() - start)

    usual = [case.history for case in next_encounters(by_patient(test))]
    for name, histories in (("usual", usual), ("200", [test[:200]] * 20), ("2,000", [test[:2_000]] * 20)):
        print(f"{name}: median {median(map(milliseconds, histories)):.2f} ms")


if __name__ == "__main__":
    main()
