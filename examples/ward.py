# %% [markdown]
# # What became of patients like those on the ward?
#
# Run this as a script, or cell by cell in Jupyter or VS Code, in a folder that holds the ward's encounters as
# `ward.jsonl`. It needs a store with an active model.

# %% Find twenty similar patients for each encounter.
import subprocess

import polars as pl

subprocess.run(["nearcase", "retrieve", "ward.jsonl", "--k", "20", "--output", "neighbors.parquet"], check=True)
neighbors = pl.read_parquet("neighbors.parquet")

# %% Average each outcome over an encounter's neighbours. A time to an event is censored, so it has no plain mean.
timed = [name.removesuffix("_event") for name in neighbors.columns if name.endswith("_event")]
outcomes = neighbors.group_by("query_encounter_id", maintain_order=True).agg(
    pl.len().alias("neighbors"),
    pl.col("^outcome_.*$").exclude([name + part for name in timed for part in ("_event", "_days")]).mean(),
)
print(outcomes)

# %% List each patient's likeliest diagnosis among those that they have not had.
subprocess.run(["nearcase", "predict", "ward.jsonl", "--output", "next.parquet"], check=True)
new = pl.read_parquet("next.parquet").filter(level="category", in_history=False)
likeliest = new.sort("probability", descending=True).unique("patient_id", keep="first", maintain_order=True)
print(likeliest.select("patient_id", "code", "title", "probability"))
