"""Writes an invented kidney registry of 1,100 patients and 130 columns, to try the steps in docs/tables.md.

    python examples/registry.py registry.xlsx    # needs xlsxwriter

Three hidden traits (inflammation, scarring and blood pressure) set a fifth of the columns, the drugs and the outcome.
The other columns are noise.
"""

import random
import sys
from datetime import date, timedelta

import xlsxwriter

GRADES = ["neg", "trace", "1+", "2+", "3+"]


def patient(rng, number):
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
    return row | {
        "ACE inhibitor": given(pressure + inflamed / 2 - scarred / 2, -0.3),
        "Amlodipine": given(pressure, 0.7),
        "Prednisone": given(inflamed, 0.4),
        "Mycophenolate": given(inflamed, 1.1),
        "Allopurinol": given(scarred, 0.7),
        "Furosemide": given(inflamed + scarred, 1.3),
        "Kidney failure": given(scarred + inflamed / 2, 1.2),
    }


if __name__ == "__main__":
    rng = random.Random(0)
    rows = [patient(rng, number) for number in range(1, 1101)]
    with xlsxwriter.Workbook(sys.argv[1], {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet("Baseline")
        sheet.write(0, 0, "IgA nephropathy registry (invented)")
        for line, cells in enumerate([list(rows[0]), *(list(row.values()) for row in rows)], 2):
            sheet.write_row(line, 0, cells)
