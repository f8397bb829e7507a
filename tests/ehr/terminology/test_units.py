import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.terminology.grades import grade
from ehr.terminology.units import convert, normal_unit


@pytest.mark.parametrize(
    ("name", "value", "unit", "target", "expected"),
    [
        ("loinc:2160-0", 88.4, "µmol/L", "mg/dL", 1.0),
        ("local:serum_creatinine", 1.0, "MG/DL", "umol/l", 88.4),
        ("mimic:50931", 180.16, "mg/dL", "mM", 10),
        ("loinc:3094-0", 28, "mg/dL", "mmol/L", 10),
        ("local:urea", 60, "mg/dL", "mmol/L", 10),
        ("local:calcium", 5, "mEq/L", "mmol/L", 2.5),
        ("loinc:718-7", 140, "g/L", "g/dL", 14),
        ("loinc:4548-4", 53, "mmol/mol", "%", 7.0),
        ("local:uacr", 3.39, "mg/mmol", "mg/g", 30),
        ("local:temperature", 98.6, "[degF]", "°C", 37),
        ("local:weight", 220.5, "[lb_av]", "kg", 100),
        ("local:wbc", 7200, "cells/mm3", "10^9/L", 7.2),
        ("local:proteinuria", 1500, "mg/24h", "g/d", 1.5),
        ("local:proteinuria", 1500, "mg/(24.h)", "g/24 hr", 1.5),
        ("local:urine_urea_nitrogen", 28, "mg/dL", "mmol/L", 10),
        ("local:upcr", 1500, "mg/g{creat}", "{ratio}", 1.5),
        ("local:upcr", 113.12, "mg/mmol creat", "mg/mg", 1),
        ("local:hct", 0.4, "1", "%", 40),
        ("local:d_dimer", 250, "ng{DDU}/mL", "ng{FEU}/mL", 500),
        ("local:any", 0.5, "mg/L FEU", "ng/mL (DDU)", 250),
        ("mimic:51301", 7.2, "G/L", "K/uL", 7.2),
        ("mimic:50820", 7.3, "[pH]", "units", 7.3),
    ],
)
def test_converts(name, value, unit, target, expected):
    assert convert(name, value, unit, target) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(
    ("unit", "target"),
    [
        ("K/uL", "10*3/uL"),
        ("x10E9/L", "10³/µL"),
        ("G/L", "thou/cumm"),
        ("m/uL", "10^12/L"),
        ("uIU/mL", "m[IU]/L"),
        ("mm[Hg]", "mm Hg"),
        ("bpm", "{beats}/min"),
        ("mL/min/{1.73_m2}", "ml/min/1.73 m²"),
        ("kg/m2", "kg/m^2"),
        ("mcg/L", "ng/mL"),
        ("mL/min/1.73m*2", "mL/min/{1.73_m2}"),
        ("mL/(min.1.73m2)", "mL/min/1.73 sq m"),
        ("mcIU/mL", "mIU/L"),
        ("mOsm/kg", "mmol/kg"),
        ("ng{FEU}/mL", "ng/mL"),
        *((ratio, "Ratio") for ratio in ("{ratio}", "1", "{INR}", "INR", "mg/mg", "")),
    ],
)
def test_equal_units_give_the_value_back(unit, target):
    assert convert("local:any", 7.3, unit, target) == 7.3


@pytest.mark.parametrize(
    ("name", "unit", "target"),
    [
        ("local:mystery", "umol/L", "mg/dL"),
        ("local:creatinine_kinase", "umol/L", "mg/dL"),
        ("local:wbc", "K/uL", "Cel"),
        ("local:hemoglobin", "g/L", "10*9/L"),
        ("local:mystery", "mmol/mol", "%"),
        ("local:mystery", "mmol/mol", "mg/g"),
        ("local:hct", "%", ""),
    ],
)
def test_refuses_what_it_cannot_know(name, unit, target):
    assert convert(name, 1, unit, target) is None


@given(st.text(max_size=20), st.text(max_size=20))
def test_any_text_is_a_unit_that_converts_to_its_own_spelling(name, unit):
    assert convert(name, 2.5, unit, f" {unit} ") == 2.5
    assert normal_unit(unit) == normal_unit(f"{unit} ")


def test_grades_are_ordered():
    assert [grade(text) for text in ("NEG", "Trace", "1+", "++", "3 +", "++++")] == [0, 0.5, 1, 2, 3, 4]
    assert [grade(text) for text in ("", "III", "1", "5+")] == [None] * 4
