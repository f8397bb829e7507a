"""Invented patients with real codes, for the demo and the tests. Plausible, but no source of clinical fact.

A patient has chronic conditions that breed others over the years. Each stay is for an acute event that those make
likely, and the conditions together set the results, the drugs and the outcomes.
"""

import math
import random
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, cast

from ehr.encounter import Record


@dataclass(frozen=True)
class Condition:
    codes: str  # ICD-10-CM, the commonest first
    rate: float  # chronic: prevalence at 65; acute: weight as the reason for a stay
    drugs: dict[str, float]  # chance of each
    shifts: dict[str, float] = field(default_factory=dict)  # results, in standard deviations
    after: dict[str, float] = field(default_factory=dict)  # chronic conditions that multiply the rate
    severity: float = 0.1
    ageing: float = 0.03  # rise in the log rate for each year of age


FOLLOWED_UNTIL = date(2025, 12, 31)
DRUGS = {
    "acetaminophen": "N02BE01", "allopurinol": "M04AA01", "amlodipine": "C08CA01", "apixaban": "B01AF02",
    "aspirin": "B01AC06", "atorvastatin": "C10AA05", "azithromycin": "J01FA10", "budesonide": "R03BA02",
    "cefazolin": "J01DB04", "ceftriaxone": "J01DD04", "clopidogrel": "B01AC04", "colchicine": "M04AC01",
    "darbepoetin alfa": "B03XA02", "diltiazem": "C08DB01", "empagliflozin": "A10BK03", "enoxaparin": "B01AB05",
    "furosemide": "C03CA01", "heparin": "B01AB01", "hydrochlorothiazide": "C03AA03", "insulin glargine": "A10AE04",
    "insulin lispro": "A10AB04", "ipratropium": "R03BB01", "lactulose": "A06AD11", "levothyroxine": "H03AA01",
    "lisinopril": "C09AA03", "metformin": "A10BA02", "metoprolol": "C07AB02", "morphine": "N02AA01",
    "nitroglycerin": "C01DA02", "ondansetron": "A04AA01", "pantoprazole": "A02BC02", "prednisone": "H02AB07",
    "piperacillin and tazobactam": "J01CR05", "rifaximin": "A07AA11", "salbutamol": "R03AC02",
    "sertraline": "N06AB06", "sevelamer": "V03AE02", "sodium chloride": "B05XA03", "spironolactone": "C03DA01",
    "tiotropium": "R03BB04", "vancomycin": "J01XA01", "warfarin": "B01AA03",
}  # fmt: skip
# LOINC code, title, unit, median in health, spread of the logarithm, decimals, share of stays that measure it
RESULTS = {
    "creatinine": ("2160-0", "Creatinine", "mg/dL", 0.9, 0.17, 2, 0.95),
    "glucose": ("2345-7", "Glucose", "mg/dL", 100, 0.15, 0, 0.95),
    "hba1c": ("4548-4", "Hemoglobin A1c", "%", 5.4, 0.07, 1, 0.2),
    "hemoglobin": ("718-7", "Hemoglobin", "g/dL", 13.7, 0.08, 1, 0.95),
    "wbc": ("6690-2", "Leukocytes", "10*3/uL", 7.2, 0.2, 1, 0.95),
    "potassium": ("2823-3", "Potassium", "mmol/L", 4.1, 0.08, 1, 0.95),
    "bnp": ("30934-4", "B-type natriuretic peptide", "pg/mL", 45, 0.6, 0, 0.1),
    "troponin": ("10839-9", "Troponin I", "ng/mL", 0.012, 0.6, 3, 0.15),
    "lactate": ("2524-7", "Lactate", "mmol/L", 1.1, 0.25, 1, 0.15),
    "bilirubin": ("1975-2", "Total bilirubin", "mg/dL", 0.6, 0.35, 1, 0.4),
    "systolic": ("8480-6", "Systolic blood pressure", "mm[Hg]", 122, 0.08, 0, 1.0),
    "pulse": ("8867-4", "Heart rate", "/min", 76, 0.11, 0, 1.0),
    "breathing": ("9279-1", "Respiratory rate", "/min", 16, 0.11, 0, 1.0),
    "bmi": ("39156-5", "Body mass index", "kg/m2", 25, 0.09, 1, 0.8),
}
TITLES = {f"atc:{code}": name.capitalize() for name, code in DRUGS.items()} | {
    f"loinc:{code}": title for code, title, *_ in RESULTS.values()
}
# A condition stands after those that lead to it.
CHRONIC = {
    "obesity": Condition("E66.9", 0.2, {}, {"bmi": 3.8}, ageing=0),
    "hypertension": Condition(
        "I10", 0.45, {"lisinopril": 0.55, "amlodipine": 0.4, "hydrochlorothiazide": 0.2}, {"systolic": 2},
        {"obesity": 1.5}, 0),
    "diabetes": Condition(
        "E11.9 E11.65 E11.40", 0.16, {"metformin": 0.55, "insulin glargine": 0.4, "insulin lispro": 0.5},
        {"glucose": 3.5, "hba1c": 5}, {"obesity": 3}),
    "lipids": Condition("E78.5 E78.00", 0.25, {"atorvastatin": 0.85}, {}, {"diabetes": 2}, 0),
    "coronary": Condition(
        "I25.10", 0.07, {"aspirin": 0.85, "atorvastatin": 0.8, "metoprolol": 0.6}, {},
        {"diabetes": 2, "lipids": 2, "hypertension": 1.5}, 0.2, 0.05),
    "fibrillation": Condition(
        "I48.91 I48.0", 0.08, {"apixaban": 0.8, "metoprolol": 0.65}, {"pulse": 1}, {"hypertension": 1.6}, 0.2, 0.06),
    "heart failure": Condition(
        "I50.22 I50.32", 0.05, {"furosemide": 0.8, "metoprolol": 0.7, "spironolactone": 0.35, "empagliflozin": 0.3},
        {"bnp": 2.5}, {"coronary": 4, "fibrillation": 2.5}, 0.5, 0.05),
    "kidney": Condition(
        "N18.32 N18.31 N18.4", 0.06, {"darbepoetin alfa": 0.15, "sevelamer": 0.15, "lisinopril": 0.3},
        {"creatinine": 4.2, "hemoglobin": -2, "potassium": 1.3}, {"diabetes": 3, "hypertension": 2}, 0.4, 0.05),
    "copd": Condition("J44.9", 0.12, {"tiotropium": 0.75, "salbutamol": 0.6}, {"breathing": 1}, {}, 0.4, 0.04),
    "asthma": Condition("J45.909 J45.40", 0.06, {"salbutamol": 0.8, "budesonide": 0.65}, ageing=-0.015),
    "cirrhosis": Condition(
        "K74.60 K70.30", 0.04, {"spironolactone": 0.6, "lactulose": 0.4}, {"bilirubin": 4, "hemoglobin": -2}, {}, 0.7,
        0.01),
    "depression": Condition("F32.9 F33.1", 0.13, {"sertraline": 0.75}, ageing=-0.005),
    "thyroid": Condition("E03.9", 0.1, {"levothyroxine": 0.95}, severity=0),
    "reflux": Condition("K21.9", 0.18, {"pantoprazole": 0.8}, severity=0, ageing=0.01),
    "gout": Condition("M10.9", 0.04, {"allopurinol": 0.8, "colchicine": 0.2}, {}, {"kidney": 3}, 0),
}  # fmt: skip
ACUTE = {
    "decompensation": Condition(
        "I50.23 I50.33", 0.1, {"furosemide": 0.98, "nitroglycerin": 0.2}, {"bnp": 3, "breathing": 3},
        {"heart failure": 90}, 1.0),
    "infarction": Condition(
        "I21.4 I21.19", 0.4, {"aspirin": 0.97, "heparin": 0.85, "clopidogrel": 0.75, "atorvastatin": 0.9},
        {"troponin": 8}, {"coronary": 9, "diabetes": 1.5}, 1.1),
    "arrhythmia": Condition(
        "I48.0 I48.19", 0.15, {"diltiazem": 0.6, "apixaban": 0.7}, {"pulse": 4.5}, {"fibrillation": 22}, 0.3),
    "stroke": Condition(
        "I63.9", 0.3, {"aspirin": 0.85, "atorvastatin": 0.85}, {"systolic": 2.5},
        {"fibrillation": 3, "hypertension": 2}, 1.3, 0.05),
    "exacerbation": Condition(
        "J44.1", 0.03, {"prednisone": 0.95, "salbutamol": 0.95, "ipratropium": 0.8, "azithromycin": 0.6},
        {"breathing": 3.5}, {"copd": 220}, 0.6),
    "asthma attack": Condition(
        "J45.901", 0.03, {"prednisone": 0.95, "salbutamol": 1}, {"breathing": 4, "pulse": 2}, {"asthma": 130}, 0, 0),
    "pneumonia": Condition(
        "J18.9 J15.9", 1.0, {"ceftriaxone": 0.9, "azithromycin": 0.8}, {"wbc": 3, "breathing": 3, "pulse": 2},
        {"copd": 2.5}, 0.8),
    "sepsis": Condition(
        "A41.9 A41.51", 0.6, {"piperacillin and tazobactam": 0.85, "vancomycin": 0.7, "sodium chloride": 0.9},
        {"wbc": 4, "lactate": 4.5, "systolic": -3.5, "pulse": 3.5}, {"diabetes": 1.6, "cirrhosis": 3}, 2.0),
    "urinary infection": Condition("N39.0 N10", 0.8, {"ceftriaxone": 0.9}, {"wbc": 2}, {"diabetes": 1.8}, 0.2),
    "cellulitis": Condition(
        "L03.115 L03.116", 0.5, {"cefazolin": 0.7, "vancomycin": 0.35}, {"wbc": 2}, {"diabetes": 2.5, "obesity": 2},
        0.1, 0),
    "kidney injury": Condition(
        "N17.9", 0.4, {"sodium chloride": 0.85}, {"creatinine": 4.5, "potassium": 2},
        {"kidney": 12, "heart failure": 2}, 0.9),
    "hyperglycemia": Condition(
        "E11.65 E11.00", 0.02, {"insulin lispro": 0.95, "sodium chloride": 0.8}, {"glucose": 5.5, "hba1c": 4},
        {"diabetes": 90}, 0.4, 0),
    "bleeding": Condition(
        "K92.2 K25.4", 0.4, {"pantoprazole": 0.98}, {"hemoglobin": -5.5, "pulse": 2},
        {"cirrhosis": 6, "fibrillation": 2}, 0.8),
    "encephalopathy": Condition(
        "K76.82", 0.005, {"lactulose": 0.98, "rifaximin": 0.7}, {"bilirubin": 1.5}, {"cirrhosis": 1200}, 1.2, 0),
    "cholecystitis": Condition(
        "K80.00", 0.6, {"ceftriaxone": 0.7, "morphine": 0.7, "ondansetron": 0.6}, {"wbc": 2.5, "bilirubin": 1.5},
        {"obesity": 2}, 0, 0),
    "hip fracture": Condition(
        "S72.001A S72.002A", 0.3, {"morphine": 0.9, "enoxaparin": 0.9, "acetaminophen": 0.9, "cefazolin": 0.8},
        {"hemoglobin": -2}, {}, 0.8, 0.08),
}  # fmt: skip


def _rate(condition: Condition, age: float, chronic: dict[str, str]) -> float:
    causes = math.prod(factor for name, factor in condition.after.items() if name in chronic)
    return condition.rate * causes * math.exp(condition.ageing * (age - 65))


def _code(rng: random.Random, condition: Condition) -> str:
    codes = condition.codes.split()
    return "icd10cm:" + rng.choices(codes, [0.5**place for place in range(len(codes))])[0]


def _develop(rng: random.Random, chronic: dict[str, str], age: float, scale: float) -> None:
    for name, condition in CHRONIC.items():
        if name not in chronic and rng.random() < scale * min(0.85, _rate(condition, age, chronic)):
            chronic[name] = _code(rng, condition)


def _observations(rng: random.Random, present: list[Condition]) -> dict[str, Any]:
    observations = {}
    for name, (code, _, unit, median, spread, decimals, share) in RESULTS.items():
        shift = sum(condition.shifts.get(name, 0) for condition in present)
        if rng.random() < (0.97 if abs(shift) > 2 else share):
            value = median * math.exp(spread * rng.gauss(shift, 1))
            observations[f"loinc:{code}"] = {"value": round(value, decimals), "unit": unit}
    return observations


def _stay(rng: random.Random, chronic: dict[str, str], age: float) -> tuple[dict[str, Any], float]:
    """One stay's diagnoses, drugs and results, and how ill the patient was."""
    events = list(ACUTE.values())
    event = rng.choices(events, [_rate(condition, age, chronic) for condition in events])[0]
    principal = _code(rng, event)
    chronic |= {name: _code(rng, CHRONIC[name]) for name, n in event.after.items() if n > 20 and name not in chronic}
    listed = sorted(chronic, key=lambda name: (name not in event.after, -CHRONIC[name].severity))
    others = [chronic[name] for name in listed if rng.random() < 0.92]
    category = len("icd10cm:I50")
    present = [event, *(CHRONIC[name] for name in chronic)]
    drugs = {name for condition in present for name, chance in condition.drugs.items() if rng.random() < chance}
    if event is ACUTE["kidney injury"]:
        drugs -= {"metformin", "lisinopril", "spironolactone", "empagliflozin", "hydrochlorothiazide"}
    if event is ACUTE["bleeding"]:
        drugs -= {"apixaban", "aspirin"}
    if "apixaban" in drugs and rng.random() < 0.2:
        drugs ^= {"apixaban", "warfarin"}
    stay = {
        "diagnoses": [principal, *(code for code in others if code[:category] != principal[:category])],
        "medications": sorted(f"atc:{DRUGS[name]}" for name in drugs),
        "observations": _observations(rng, present),
    }
    return stay, sum(condition.severity for condition in present) + (age - 65) / 40


def _later_death(rng: random.Random, discharge: date, illness: float) -> date | None:
    """The risk is highest just after the last discharge, and rises with illness and age."""
    days = 1 + rng.weibullvariate(60_000 * math.exp(-0.9 * illness), 0.65)
    return discharge + timedelta(int(days)) if days <= (FOLLOWED_UNTIL - discharge).days else None


def generate(patients: int, seed: int = 0) -> list[Record]:
    """The stays of this many patients, about two each, in order. One seed always gives the same records."""
    rng, fate = random.Random(seed), random.Random(f"deaths {seed}")
    records: list[Record] = []
    for number in range(1, patients + 1):
        patient, sex = f"s{number:05d}", rng.choice(["female", "male"])
        site = rng.choice(["north", "south", "east"])
        age, day = rng.triangular(20, 92, 72), date(2019, 1, 1) + timedelta(rng.randrange(1400))
        chronic: dict[str, str] = {}
        _develop(rng, chronic, age, 1)
        for visit in range(1, 7):
            stay, illness = _stay(rng, chronic, age)
            days = max(1, round(rng.lognormvariate(0.8 + 0.35 * illness, 0.4)))
            died = rng.random() < 1 / (1 + math.exp(5 - illness))
            returns = not died and visit < 6 and rng.random() < min(0.8, 0.42 + 0.12 * illness)
            soon = returns and rng.random() < 0.08 + 0.12 * illness
            outcomes = {"died": died, "length_of_stay_days": days} | ({} if died else {"readmitted_30d": soon})
            ids = {"patient_id": patient, "encounter_id": f"{patient}-{visit}"}
            end = day + timedelta(days)
            record = (
                ids
                | {"start": day.isoformat(), "end": end.isoformat(), "kind": "inpatient", "age": int(age), "sex": sex}
                | stay
            )
            record |= {"outcomes": outcomes, "tags": {"site": site}}
            records.append(cast(Record, {key: value for key, value in record.items() if value}))
            if not returns:
                death = end if died else _later_death(fate, end, illness)
                for own in records[-visit:]:
                    own["followed_until"] = max(end, FOLLOWED_UNTIL).isoformat()
                    if death:
                        own["death"] = death.isoformat()
                break
            gap = days + (rng.randint(2, 30) if soon else rng.randint(31, 280))
            age, day = age + gap / 365.25, day + timedelta(gap)
            _develop(rng, chronic, age, 0.12)
    return records
