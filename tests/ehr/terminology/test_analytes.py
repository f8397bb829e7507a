import csv
import gzip
from collections import Counter

import pytest

from ehr.terminology import shipped
from ehr.terminology.analytes import analyte, every
from ehr.terminology.plausibility import check, likely_unit
from ehr.terminology.trees import Concept, Terminology
from ehr.terminology.units import convert, stand_in, unit_of


@pytest.mark.parametrize(
    "names",
    [
        "loinc:2160-0, loinc:14682-9, mimic:50912, nhanes:creatinine, SCr, SerumCreatinine, lab:creatinine_umol_l",
        "loinc:718-7, local:Haemoglobin, Hgb, mimic:51222",
        "loinc:8480-6, namcs:systolic_bp, SBP, Blood pressure (systolic)",
        "loinc:6690-2, white blood cell count, WBC",
    ],
)
def test_one_analyte_has_one_name(names):
    assert set(map(analyte, names.split(", "))) == {names.split(", ")[0]}


@pytest.mark.parametrize(
    "name",
    ["local:urine_sodium", "mimic:51478", "local:50912", "local:baseline_creatinine", "reason:weight", "weight_loss"],
)
def test_another_result_keeps_its_name(name):
    assert analyte(name) == name


def test_a_users_mapping_counts_and_the_first_edition_has_no_synonyms():
    assert Terminology([Concept("lab:123", maps_to="loinc:14682-9")]).analyte("lab:123") == "loinc:2160-0"
    assert Terminology(edition=1).analyte("mimic:50912") == "mimic:50912"


def test_the_table_agrees_with_itself():
    for one in every():
        assert list(one.limits) == sorted(one.limits)
        assert {analyte(name) for name in (one.title, *one.synonyms)} == {one.name}
        assert all(convert(one.name, 1, unit, one.units[0]) for unit in one.units)
        assert check(one.name, one.limits.typical, one.units[0]).status == "fine"
    codes = [code.partition("=")[0] for row in shipped.rows("analytes") for code in row[4].split()]
    assert len(set(codes)) == len(codes)
    for code in codes:  # LOINC's check digit is Luhn's
        digits = [int(digit) for digit in reversed(code.replace("-", ""))]
        assert sum(sum(divmod(digit * (1 + place % 2), 10)) for place, digit in enumerate(digits)) % 10 == 0, code


@pytest.mark.parametrize(
    ("name", "value", "unit", "status", "likely"),
    [
        ("creatinine", 168, "mg/dL", "impossible", "umol/L"),
        ("creatinine", -5, "mg/dL", "impossible", None),
        ("creatinine", -5, "", "impossible", None),
        ("creatinine", 22, "mg/dL", "extreme", "umol/L"),
        ("creatinine", 168, "", "fine", None),
        ("creatinine", 1.2, "umol/L", "extreme", "mg/dL"),
        ("loinc:14682-9", 168, "", "fine", None),
        ("temperature_c", 98.6, "", "impossible", "degF"),
        ("hemoglobin", 135, "g/dL", "impossible", "g/L"),
        ("glucose", 5.5, "mg/dL", "extreme", "mmol/L"),
        ("base_excess", -12, "mEq/L", "fine", None),
        ("wbc", 5000, "/hpf", "fine", None),
        ("local:mystery", -1e9, "mg/dL", "fine", None),
    ],
)
def test_values_are_judged_in_their_unit(name, value, unit, status, likely):
    assert check(name, value, unit) == (status, likely)


def test_a_median_tells_a_columns_unit():
    assert [likely_unit("glucose", median) for median in (105, 5.8)] == ["mg/dL", "mmol/L"]
    assert unit_of("loinc:2160-0", "") == ""


def test_urea_stands_in_for_urea_nitrogen():
    assert stand_in("urea", 60.06, "mg/dL") == ("loinc:3094-0", pytest.approx(10), "mmol/L")
    assert stand_in("urea", 60, "") is stand_in("sodium", 140, "mmol/L") is None


def test_no_result_of_the_mimic_demo_is_impossible(shared):
    with gzip.open(shared / "formats/mimic4/hosp/labevents.csv.gz", "rt") as file:
        results = {(row["itemid"], row["valuenum"], row["valueuom"]) for row in csv.DictReader(file)}
    verdicts = Counter(check(f"mimic:{item}", float(value), unit).status for item, value, unit in results if value)
    assert verdicts["impossible"] == 0 < verdicts["extreme"] < verdicts["fine"] / 100
