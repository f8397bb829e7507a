import csv
import gzip
import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.readers.concepts import read_concepts
from ehr.terminology import formulary
from ehr.terminology.directory import COLUMNS
from ehr.terminology.drugs import is_atc, treatment
from ehr.terminology.trees import Concept, Terminology

TABLES = Terminology()


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("heparin", "HEPARIN 5,000 UNIT/ML; Heparin Sodium (porcine) in D5W; heparin gtt per protocol"),
        ("furosemide", "Lasix; IV LASIX 40mg stat; frusemide; Furosemide40mg; furosémide; FUROSEMID"),
        ("acetaminophen", "Paracetamol 1 g; Tylenol Extra Strength; acetaminophen, alcohol-free"),
        ("norepinephrine", "Noradrenaline; Levophed 4 mg in 0.9% NaCl 250 mL; NORepinephrine bitartrate"),
        ("losartan", "Losartan Potassium; Cozaar"),
        ("dexamethasone", "Dexamethasone Sodium Phosphate"),
        ("potassium-chloride", "KCl 20 mEq in D5 1/2NS; Potassium Chloride Replacement"),
        ("dextrose", "D50; Dextrose 50%; Glucose Gel"),
        ("sodium-chloride", "Normal saline bolus; 0.9% Sodium Chloride; NS 1000 mL"),
        ("piperacillin-tazobactam", "Zosyn; Tazobactam/Piperacillin; pip-tazo 4.5 g"),
        ("acetaminophen-codeine", "Tylenol with Codeine #3; co-codamol 30/500"),
        ("naloxone", "Naloxone for morphine overdose"),
        ("insulin-lispro", "Humalog insulin; Insulin Lispro sliding scale"),
        ("zorbex", "Zorbex HCl 5 mg tablet"),
    ],
)
def test_every_spelling_of_a_drug_is_one_treatment(code, names):
    assert {treatment([], name, TABLES) for name in names.split("; ")} == {f"drug:{code}"}


@pytest.mark.parametrize(
    "name", ["Sodium Chloride 0.9%  Flush", "Heparin lock", "Sterile Water", "Iso-Osmotic Dextrose", "Flush", "Vial"]
)
def test_flushes_and_diluents_are_no_treatment(name):
    assert treatment(["rxnorm:1"], name, TABLES) is None


def test_a_stored_code_is_read_as_a_name():
    assert TABLES.lineage("drug:lasix") == TABLES.lineage("ndc:00054429725") == ("drug:furosemide", "epc:loop-diuretic")
    assert TABLES.treatments("drug:sodium-chloride-flush") == ()
    assert "drug:heparin" not in TABLES.lineage("drug:heparin-flush")
    assert TABLES.treatments("multum:diuretics") == (("multum:diuretics", "multum:diuretics"),)
    assert TABLES.title(TABLES.drug_class("drug:rosuvastatin")) == "HMG-CoA Reductase Inhibitor"
    assert "drug:insulin" in TABLES.lineage("drug:lantus")
    assert Terminology(edition=1).lineage("drug:lasix") == ("drug:lasix",)


def test_a_combination_counts_under_each_ingredient():
    code = treatment([], "Percocet", TABLES)
    assert TABLES.treatments(code)[1] == ("epc:opioid-agonist", "drug:oxycodone")
    assert {"drug:acetaminophen", "drug:oxycodone", "epc:opioid-agonist"} <= set(TABLES.lineage(code))
    assert TABLES.title(code) == "Acetaminophen / Oxycodone"


def test_a_users_atc_table_comes_first():
    mapped = {"lasix": "C03CA01", "oxycodone-acetaminophen": "N02AJ17", "rosuvastatin": "C10AA"}
    own = Terminology(Concept(f"drug:{name}", maps_to=f"atc:{to}") for name, to in mapped.items())
    assert {treatment([], name, own) for name in ("Lasix", "Frusemide 40 mg")} == {"atc:C03CA01"}
    assert own.treatments("ndc:00054429725") == (("atc:C03CA", "atc:C03CA01"),)
    assert own.drug_class("drug:percocet") == "atc:N02AJ"
    assert own.treatments("drug:crestor") == (("atc:C10AA", "drug:rosuvastatin"),)
    assert [own.with_titles({}).title(code) for code in ("atc:C03CA01", "atc:C10AA")] == ["Furosemide", "Statins"]


def test_a_name_that_looks_like_an_atc_code():
    assert [is_atc(text) for text in ("C03CA01", "c03", "D50", "D10W", "B12")] == [True, True, False, False, False]


def test_every_listed_name_has_a_code_that_reads_back():
    for name in formulary.shipped().names:
        code = TABLES.drugs.named(name)
        assert TABLES.drugs.standard(code) == code, name


@given(st.text(max_size=30))
def test_any_name_gives_a_standard_code_or_none(name):
    code = treatment([], name, TABLES)
    assert code is None or (code.startswith("drug:") and TABLES.standard(code) == code)


def test_a_newer_directory_adds_its_drugs(tmp_path):
    product = ["9999-123", "HUMAN PRESCRIPTION DRUG", "Zorvexa®", "zorbamab", "TABLET", "ORAL", "NDA"]
    product += ["ZORBAMAB SODIUM", "Zorb Antagonists [MoA], Zorb Blocker [EPC]"]
    with zipfile.ZipFile(tmp_path / "ndctext.zip", "w") as archive:
        archive.writestr("product.txt", "\r\n".join(map("\t".join, (COLUMNS, product))).encode("cp1252"))
    own = Terminology(read_concepts(tmp_path / "ndctext.zip"))
    found = {treatment([], "Zorvexa 5 mg daily", own), treatment(["ndc:09999012301"], None, own)}
    assert found == {treatment([], "zorbamab loading", own)} == {"drug:zorbamab"}
    assert own.title(own.drug_class("drug:zorbamab")) == "Zorb Blocker"


def test_the_mimic_demos_prescriptions_are_named_and_classed(shared):
    with gzip.open(shared / "formats/mimic4/hosp/prescriptions.csv.gz", "rt") as file:
        names = Counter(row["drug"] for row in csv.DictReader(file) if row["drug_type"] != "BASE")
    codes = [code for name, count in names.items() if (code := treatment([], name, TABLES)) for _ in range(count)]
    assert sum(map(TABLES.known, codes)) > 0.99 * len(codes) > 0.9 * names.total()
    assert sum(TABLES.treatments(code)[0][0].startswith("epc:") for code in codes) > 0.95 * len(codes)
