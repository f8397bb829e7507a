"""Writes an invented kidney registry of 1,100 patients and some 130 columns, to try the steps in docs/tables.md.

    python examples/registry.py registry.xlsx [--no-drugs]    # needs xlsxwriter

Three hidden traits (inflammation, scarring and blood pressure) set a fifth of the columns, the drugs, and the risks of
kidney failure and death. The other columns are noise.
"""

import argparse
import math
import random
from datetime import date, timedelta

import xlsxwriter

GRADES = ["neg", "trace", "1+", "2+", "3+"]
CLOSED = date(2024, 12, 31)  # the registry's last day


def follow_up(rng, biopsy, kidney_risk, death_risk):
    """A typical patient's kidneys fail at a rate of 3% a year. Some patients die first, or move away."""

    def first_time(yearly_rate):
        return biopsy + timedelta(min(36_500, 1 + round(365 * rng.expovariate(yearly_rate))))

    failure, death = first_time(0.03 * math.exp(kidney_risk)), first_time(0.008 * math.exp(death_risk))
    last_seen = min(death, first_time(0.04), CLOSED)
    return {
        "Kidney failure": "yes" if failure <= last_seen else "no",
        "Kidney failure date": failure if failure <= last_seen else None,
        "Death date": death if death == last_seen else None,
        "Last seen": last_seen,
    }


def patient(rng, number, with_drugs):
    inflamed, scarred, pressure = (rng.gauss(0, 1) for _ in range(3))

    def step(trait, names):
        return names[min(len(names) - 1, max(0, round((trait + rng.gauss(0, 0.6)) * 0.9 + (len(names) - 1) / 2)))]

    def amount(median, spread, trait):
        return round(median * spread ** (trait + rng.gauss(0, 0.5)), 2)

    def given(trait, threshold):
        return "yes" if trait + rng.gauss(0, 0.5) > threshold else "no"

    row = {
        "Registry No": f"{number:05d}",
        "Biopsy date": date(2012, 1, 1) + timedelta(rng.randrange(4000)),
        "Sex": rng.choice("FM"),
        "Age": max(16, round(rng.gauss(38 + 5 * pressure, 10))),
        "Creatinine (µmol/L)": amount(100, 1.4, scarred),
        "eGFR (mL/min/1.73m²)": amount(70, 1.35, -scarred),
        "Urea (mmol/L)": amount(6, 1.3, scarred),
        "Uric acid (µmol/L)": amount(370, 1.2, scarred),
        "Haemoglobin (g/L)": amount(130, 1.1, -scarred),
        "Urine protein (g/d)": amount(1.2, 2, inflamed),
        "Albumin (g/L)": amount(38, 1.1, -inflamed),
        "Cholesterol (mmol/L)": amount(5, 1.2, inflamed),
        "Systolic (mmHg)": round(amount(130, 1.1, pressure)),
        "Diastolic (mmHg)": round(amount(82, 1.1, pressure)),
        "Dipstick protein": step(inflamed, GRADES),
        "Dipstick blood": step(inflamed, GRADES),
        "IgA deposits": step(inflamed, ["+", "++", "+++"]),
        "Crescents": step(inflamed, ["C0", "C1", "C2"]),
        "Fibrosis": step(scarred, ["none", "mild", "moderate", "severe"]),
        "Oedema": given(inflamed, 0.7),
        "Hypertension": given(pressure, 0.3),
    }
    for n in range(1, 35):
        row[f"Assay {n} (U/L)"] = amount(30, 1.5, rng.gauss(0, 1))
        row[f"Finding {n}"] = given(rng.gauss(0, 1), 1)
        row[f"Stain {n}"] = step(rng.gauss(-1, 1), GRADES)
    row |= {name: None for name in list(row)[4:] if rng.random() < 0.08}
    drugs = {
        "ACE inhibitor": given(pressure + inflamed / 2 - scarred / 2, -0.3),
        "Amlodipine": given(pressure, 0.7),
        "Prednisone": given(inflamed, 0.4),
        "Mycophenolate": given(inflamed, 1.1),
        "Allopurinol": given(scarred, 0.7),
        "Furosemide": given(inflamed + scarred, 1.3),
    }
    outcomes = follow_up(rng, row["Biopsy date"], 1.2 * scarred + 0.6 * inflamed, 0.6 * pressure + 0.3 * scarred)
    return row | (drugs if with_drugs else {}) | outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write an invented kidney registry.")
    parser.add_argument("workbook")
    parser.add_argument("--no-drugs", action="store_true", help="leave the six columns of drugs out")
    arguments = parser.parse_args()
    rng = random.Random(0)
    rows = [patient(rng, number, not arguments.no_drugs) for number in range(1, 1101)]
    with xlsxwriter.Workbook(arguments.workbook, {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet("Baseline")
        sheet.write(0, 0, "IgA nephropathy registry (invented)")
        for line, cells in enumerate([list(rows[0]), *(list(row.values()) for row in rows)], 2):
            sheet.write_row(line, 0, cells)
