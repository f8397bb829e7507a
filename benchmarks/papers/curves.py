"""What the retrieval table cannot show: precision against recall, and the use that each method makes of its bits."""

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.papers.tables import table
from model.metrics import TOP

DEPTHS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1_000)
PANELS = {
    "The default and the rivals": ("Default", "TF-IDF", "ITQ", "KSH", "ADSH", "HashNet", "IDHN", "DPSH", "DSH", "DHN"),
    "GDHN and its ablations": ("Default", "GDHN", "GDHN-L", "GDHN-G", "GDHN, 16 bits", "GDHN as published", "Random"),
}


def draw(data, finals, part, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nearcase"})
    figure, panels = plt.subplots(1, 2, figsize=(10, 4.2), sharey=True, layout="constrained")
    for axes, (title, names) in zip(panels, PANELS.items(), strict=True):
        for name in filter(finals.__contains__, names):
            curves = []
            for run in finals[name]:
                depths = [depth for depth in DEPTHS if depth <= run[part].shape[1]]
                points = data.truth[part].precision_recall(run[part].tolist(), depths)
                curves.append([(point["recall"], point["precision"]) for point in points])
            axes.plot(*np.mean(curves, 0).T, ".-", label=name, linewidth=2.5 if name == "Default" else 1)
        axes.set(title=title, xscale="log", xlabel="Recall")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, ncols=2, fontsize="small", loc="lower left")
    panels[0].set(ylabel="Precision", ylim=0.1)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def use_of_bits(data, finals, part):
    """Of each hashing method's first seed. The last column ranks by the cosine of the outputs before their signs."""
    stored, queries, _ = data.parts[part]
    rows = []
    for name, (run, *_) in finals.items():
        if "outputs" in run and name.startswith(("GDHN", "HashNet", "KSH", "DHN", "DPSH")):
            h = np.tanh(run["outputs"])
            copies = np.unique(h[stored] > 0, axis=0, return_counts=True)[1]
            unit = h / np.linalg.norm(h, axis=1, keepdims=True)
            found = np.argsort(-unit[queries] @ unit[stored].T)[:, :TOP]
            unrounded = data.truth[part].scores(found.tolist())["ndcg@10"].mean()
            rows.append([name, f"{len(copies):,}", f"{copies.max():,}", f"{np.abs(h).mean():.2f}", f"{unrounded:.3f}"])
    return table(["Method", "Distinct codes", "Visits on the commonest", "Mean size of h", "ndcg@10 unrounded"], rows)
