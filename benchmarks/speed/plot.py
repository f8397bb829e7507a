"""Draws latency against size, from the results of `python -m benchmarks.speed WORK latency`.

python -m benchmarks.speed.plot WORK/results.json docs/latency.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

latency = json.loads(Path(sys.argv[1]).read_text())["latency"]
sizes = sorted(map(int, latency))
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nearcase"})
figure, axes = plt.subplots(figsize=(6.5, 3.5), layout="constrained")
for kind, label, colour in (("plain stack", "Plain stack", "#b45309"), ("retrieve", "Nearcase", "#0f6b78")):
    for statistic, line in (("median", "o-"), ("p99", ".:")):
        times = [latency[str(size)][kind][statistic] for size in sizes]
        axes.plot(sizes, times, line, color=colour, label=f"{label}, {statistic}")
axes.set(xscale="log", xlabel="Stored encounters", ylabel="/retrieve over HTTP, ms", ylim=0)
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
