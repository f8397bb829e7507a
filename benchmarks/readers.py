"""Times the MIMIC, OMOP and MEDS readers beside a Polars join of the same tables, on copies of the public demos.

    python benchmarks/readers.py DEMOS [--copies 40] [--formats mimic omop meds] [--runs 3] [--no-join]

DEMOS holds the folders `mimic4` and `omop`. The OMOP demo comes without measurements, so it is given MIMIC's
laboratory results, in no order. The MEDS dataset holds MIMIC's tables under their usual MEDS codes.
The join gives each visit its diagnoses, procedures, drugs of the first day and first results, and checks nothing.
"""

import argparse
import gc
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import polars as pl
from isal import igzip

from ehr.readers.source import ReadOptions, Summary, read
from ehr.terminology.trees import Terminology

IDS = r"^(subject|hadm|labevent|pharmacy|person|measurement|drug_exposure|\w+_occurrence)_id$"


def tables_of(folder):
    return {path.name.split(".")[0]: pl.read_csv(path, infer_schema=False) for path in folder.rglob("*.csv.gz")}


def copy(table, number):
    return table.with_columns(pl.col(IDS).cast(pl.Int64) + number * 100_000_000)


def write_csv(folder, tables, copies):
    for name, table in tables.items():
        with igzip.open(folder / f"{name}.csv.gz", "wb", compresslevel=2) as file:
            for number in range(copies if {"subject_id", "person_id"} & set(table.columns) else 1):
                file.write(copy(table, number).write_csv(include_header=not number).encode())


def write_mimic(demos, folder, copies):
    write_csv(folder, tables_of(demos / "mimic4"), copies)


def write_omop(demos, folder, copies):
    tables, mimic = tables_of(demos / "omop"), tables_of(demos / "mimic4")
    people = tables["person"].select("person_id", subject_id="person_source_value")
    visits = tables["visit_occurrence"].select(
        "visit_occurrence_id", hadm_id=pl.col("visit_source_value").str.split("|").list.last()
    )
    labs = mimic["labevents"].join(people, on="subject_id").join(visits, on="hadm_id", how="left")
    tables["measurement"] = labs.sample(fraction=1, shuffle=True, seed=0).select(
        "person_id",
        "visit_occurrence_id",
        measurement_id="labevent_id",
        measurement_concept_id="itemid",
        measurement_date=pl.col("charttime").str.head(10),
        measurement_datetime="charttime",
        measurement_type_concept_id=32856,
        value_as_number="valuenum",
        unit_source_value="valueuom",
        value_source_value=pl.col("value").replace("___", None),
    )
    write_csv(folder, tables, copies)


def write_meds(demos, folder, copies):
    mimic = tables_of(demos / "mimic4")
    ends = mimic["admissions"].select("hadm_id", "dischtime")

    def events(table, when, *parts, **values):
        code = pl.concat_str(
            [pl.col(it).fill_null("UNK") if it.islower() else pl.lit(it) for it in parts], separator="//"
        )
        stay = {"hadm_id": "hadm_id"} if "hadm_id" in table.columns else {}
        return table.select(
            "subject_id", time=pl.col(when).str.to_datetime(time_unit="us"), code=code, **stay, **values
        )

    born = (pl.col("anchor_year").cast(int) - pl.col("anchor_age").cast(int)).cast(str) + "-01-01"
    people, stays = mimic["patients"].with_columns(born=born), mimic["admissions"]
    values = {"numeric_value": pl.col("valuenum").cast(pl.Float32), "text_value": "value"}
    parts = [
        events(people, "born", "GENDER", "gender").with_columns(time=pl.lit(None, pl.Datetime("us"))),
        events(people, "born", "MEDS_BIRTH"),
        events(people.drop_nulls("dod"), "dod", "MEDS_DEATH"),
        events(stays.drop_nulls("edregtime").drop("hadm_id"), "edregtime", "ED_REGISTRATION"),
        events(stays.drop_nulls("edouttime").drop("hadm_id"), "edouttime", "ED_OUT"),
        events(stays, "admittime", "HOSPITAL_ADMISSION", "admission_type", "admission_location"),
        events(stays, "dischtime", "HOSPITAL_DISCHARGE", "discharge_location"),
        events(mimic["prescriptions"], "starttime", "MEDICATION", "START", "drug"),
        events(mimic["labevents"], "charttime", "LAB", "itemid", "valueuom", **values),
    ]
    for name, prefix in (("diagnoses_icd", "DIAGNOSIS"), ("procedures_icd", "PROCEDURE")):
        parts.append(
            events(mimic[name].join(ends, on="hadm_id"), "dischtime", prefix, "ICD", "icd_version", "icd_code")
        )
    table = pl.concat(parts, how="diagonal").sort("subject_id", "time")
    for first in range(0, copies, 10):
        shard = pl.concat(copy(table, number) for number in range(first, min(copies, first + 10)))
        shard.write_parquet(folder / "data" / f"{first}.parquet", mkdir=True)


def joined(visits, coded, drugs, results):
    """Each argument has the columns `visit` and `time`, and the last three have `code`."""
    visits = visits.select("visit", closes=pl.col("time") + pl.duration(hours=24))

    def early(table):
        return table.join(visits, on="visit").filter(pl.col("time") < pl.col("closes"))

    firsts = early(results).sort("time").group_by("visit", "code").agg(pl.col("value").first())
    lists = [table.group_by("visit").agg(pl.col("code").unique()) for table in (*coded, early(drugs))]
    for number, table in enumerate([*lists, firsts.group_by("visit").agg("code", "value")]):
        visits = visits.join(table.rename({"code": f"codes_{number}"}), on="visit", how="left")
    return visits.collect().height


def scan(folder, table, visit, time=None, **columns):
    timed = {"time": pl.col(time).str.to_datetime()} if time else {}
    return pl.scan_csv(folder / f"{table}.csv.gz", infer_schema=False).select(visit=visit, **timed, **columns)


def join_mimic(folder):
    return joined(
        scan(folder, "admissions", "hadm_id", "admittime"),
        [scan(folder, table, "hadm_id", code="icd_code") for table in ("diagnoses_icd", "procedures_icd")],
        scan(folder, "prescriptions", "hadm_id", "starttime", code="drug"),
        scan(folder, "labevents", "hadm_id", "charttime", code="itemid", value=pl.col("valuenum").cast(float)),
    )


def join_omop(folder):
    key, value = "visit_occurrence_id", pl.col("value_as_number").cast(float)
    return joined(
        scan(folder, "visit_occurrence", key, "visit_start_datetime"),
        [scan(folder, f"{stem}_occurrence", key, code=f"{stem}_concept_id") for stem in ("condition", "procedure")],
        scan(folder, "drug_exposure", key, "drug_exposure_start_datetime", code="drug_concept_id"),
        scan(folder, "measurement", key, "measurement_datetime", code="measurement_concept_id", value=value),
    )


def join_meds(folder):
    events = pl.scan_parquet(folder / "data").rename({"hadm_id": "visit", "numeric_value": "value"})
    prefixes = ("HOSPITAL_ADMISSION", "MEDICATION", "LAB", "DIAGNOSIS", "PROCEDURE")
    visits, drugs, results, *coded = (events.filter(pl.col("code").str.starts_with(prefix)) for prefix in prefixes)
    return joined(visits, coded, drugs, results)


FORMATS = {"mimic": (write_mimic, join_mimic), "omop": (write_omop, join_omop), "meds": (write_meds, join_meds)}


def records(folder):
    gc.set_threshold(200_000)  # as the command does
    return sum(1 for _ in read([folder], ReadOptions(), Summary(), Terminology()))


def timed(work, folder):
    began = time.perf_counter()
    count = work(folder)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # getrusage includes the parent's
    return count, time.perf_counter() - began, int(peak[1]) / 1024


def in_fresh_process(work, folder):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(timed, work, folder).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demos", type=Path)
    parser.add_argument("--copies", type=int, default=40)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument(
        "--runs", type=int, default=3, help="the median is reported; with 0, the exports are only written"
    )
    parser.add_argument("--no-join", action="store_true", help="the join holds whole tables in memory")
    parser.add_argument("--folder", type=Path, help="keep the exports here, and use those that are there")
    options = parser.parse_args()
    print("| Reader | Encounters | Seconds | Join, seconds | Ratio | Peak memory, MB |\n|---|---|---|---|---|---|")
    for name in options.formats:
        write, join = FORMATS[name]
        with TemporaryDirectory() as scratch:
            folder = (options.folder or Path(scratch)) / f"{name}-{options.copies}"
            if not folder.exists():
                folder.mkdir(parents=True)
                write(options.demos, folder, options.copies)
            if runs := [in_fresh_process(records, folder) for _ in range(options.runs)]:
                count, seconds, megabytes = map(median, zip(*runs, strict=True))
                joins = [float("nan") if options.no_join else in_fresh_process(join, folder)[1] for _ in runs]
                figures = f"{seconds:.1f} | {median(joins):.1f} | {seconds / median(joins):.1f} | {megabytes:.0f}"
                print(f"| {name} | {count:,.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
