import io

import polars as pl
import pytest

from ehr.errors import NearcaseError
from ehr.readers.concepts import read_concepts
from ehr.terminology.trees import Concept, Terminology

TABLES = {
    "person": "person_id,gender_concept_id,year_of_birth\n-9223372036854775807,8532,1950",
    "visit_occurrence": """visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date
1,P,9201,2020-01-01,2020-01-04
2,P,9202,2020-01-10,2020-01-10
3,P,9201,2020-06-01,2020-06-02""",
    "death": "person_id,death_date\nP,2020-06-02",
    "condition_occurrence": """person_id,condition_concept_id,condition_start_date,visit_occurrence_id,\
condition_source_value,condition_source_concept_id,condition_status_concept_id
P,320128,2020-01-01,1,I10,0,32908
P,319835,2020-01-01,1,I50.9,45548022,32902
P,0,2020-01-01,1,unmapped,0,
P,319835,2020-01-10,,42343007,0,""",
    "drug_exposure": """person_id,drug_concept_id,drug_exposure_start_date,visit_occurrence_id,drug_source_value
P,957136,2020-01-01,1,x1
P,957136,2020-01-03,1,x1
P,0,2020-01-01,1,x2""",
    "measurement": """person_id,measurement_concept_id,measurement_date,visit_occurrence_id,value_as_number,\
unit_concept_id,operator_concept_id
P,3016723,2020-01-01,1,1.4,8840,
P,3016723,2020-01-10,2,0.2,8840,4171756
P,3016723,2020-06-01,3,,,""",
}
TABLES = {
    name: text.replace("\nP,", "\n-9223372036854775807,").replace(",P,", ",-9223372036854775807,")
    for name, text in TABLES.items()
}
ATHENA = {
    "CONCEPT": """concept_id|concept_name|domain_id|vocabulary_id|concept_code
319835|Congestive heart failure|Condition|SNOMED|42343007
1|"Acute" congestive heart failure|Condition|SNOMED|10633002
45548022|Heart failure, unspecified|Condition|ICD10CM|I50.9
2|Hypertensive heart disease with heart failure|Condition|ICD10CM|I11.0
3|Hypertensive heart disease|Condition|SNOMED|64715009
957136|furosemide 40 MG Oral Tablet|Drug|RxNorm|313988
956874|furosemide|Drug|RxNorm|4603
4|Furosemide 40mg Tab|Drug|NDC|00054429725
5|furosemide; systemic|Drug|ATC|C03CA01
6|furosemide and potassium; systemic|Drug|ATC|C03AB99
7|Sulfonamides, plain|Drug|ATC|C03CA
3016723|Creatinine|Measurement|LOINC|2160-0""",
    "CONCEPT_RELATIONSHIP": """concept_id_1|concept_id_2|relationship_id|invalid_reason
45548022|319835|Maps to|
2|319835|Maps to|
2|3|Maps to|
1|319835|Is a|
4|957136|Maps to|
6|956874|Maps to|
5|956874|Maps to|
6|957136|ATC - RxNorm|D""",
}


def save(folder, tables, suffix="csv"):
    folder.mkdir(exist_ok=True)
    for name, text in tables.items():
        if suffix == "parquet":
            (folder / name).mkdir()
            pl.read_csv(io.StringIO(text), try_parse_dates=True).write_parquet(folder / name / "part-0.parquet")
        else:
            (folder / f"{name}.csv").write_text(text.replace("|", "\t"))
    return folder


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_without_the_vocabulary(convert, tmp_path, suffix):
    (stay, visit, last), summary = convert(save(tmp_path, TABLES, suffix))
    assert stay == {
        "patient_id": "-9223372036854775807",
        "encounter_id": "1",
        "start": "2020-01-01",
        "end": "2020-01-04",
        "kind": "inpatient",
        "death": "2020-06-02",
        "followed_until": "2020-06-02",
        "derived": ["died", "length_of_stay_days", "readmitted_30d"],
        "age": 70,
        "sex": "female",
        "diagnoses": ["icd10cm:I50.9", "icd10cm:I10"],
        "medications": ["omop:957136"],
        "observations": {"omop:3016723": {"value": 1.4, "unit": "mg/dL"}},
        "outcomes": {"died": False, "length_of_stay_days": 3, "readmitted_30d": False},
    }
    assert (visit["diagnoses"], visit["diagnoses_ranked"]) == (["omop:319835"], False)
    assert visit["observations"]["omop:3016723"]["value"] == "<0.2"
    assert "outcomes" not in visit
    assert last["outcomes"]["died"]
    assert summary.left_out.total() == 4


@pytest.mark.parametrize(
    ("later", "readmitted"),
    [
        ("9202,2020-02-02,2020-02-02", None),
        ("9202,2020-02-03,2020-02-03", False),
        ("9201,2020-01-20,2020-01-21", None),
        ("9201,2020-02-03,2020-02-04", True),
    ],
)
def test_a_readmission_is_recorded_only_once_the_export_shows_thirty_days(convert, tmp_path, later, readmitted):
    header = TABLES["visit_occurrence"].splitlines()[0]
    tables = {
        "person": "person_id,gender_concept_id,year_of_birth\n1,8532,1950",
        "visit_occurrence": f"{header}\n1,1,9201,2020-01-01,2020-01-04\n2,1,{later}",
    }
    (stay, _), summary = convert(save(tmp_path, tables))
    assert stay["outcomes"].get("readmitted_30d") is readmitted
    assert readmitted is not None or any("readmitted_30d" in cause for cause in summary.left_out)


def test_with_the_vocabulary(convert, tmp_path):
    (stay, visit, _), summary = convert(save(tmp_path, TABLES | {"CONCEPT": ATHENA["CONCEPT"]}))
    assert (stay["medications"], list(stay["observations"])) == (["drug:furosemide"], ["loinc:2160-0"])
    assert visit["diagnoses"] == ["snomed:42343007"]
    assert summary.titles["snomed:42343007"] == "Congestive heart failure"


def test_athena_rolls_codes_up(convert, tmp_path):
    concepts = list(read_concepts(save(tmp_path / "athena", ATHENA)))
    assert concepts == list(read_concepts(tmp_path / "athena" / "CONCEPT.csv"))
    terminology = Terminology(concepts)
    drugs = ("ndc:00054429725", "rxnorm:313988", "omop:957136", "drug:furosemide")
    assert {terminology.drug_class(code) for code in drugs} == {"atc:C03CA"}
    assert terminology.title("atc:C03CA") == "Sulfonamides, plain"
    assert terminology.standard("snomed:42343007") == terminology.standard("omop:319835") == "icd10cm:I50.9"
    assert terminology.levels("snomed:10633002").category == "icd10cm:I50"
    assert terminology.title("snomed:10633002") == '"Acute" congestive heart failure'
    assert convert(save(tmp_path / "cdm", TABLES), concepts=concepts).records[0]["medications"] == ["atc:C03CA01"]


def test_a_plain_terminology(write):
    text = "Code;Title;Parent;Maps to\nNDC:0054-4297-25;Furosemide 40 mg;;atc:c03ca01\nlocal:a;Ä;local:b;\n"
    assert list(read_concepts(write("a.csv", text, "cp1252"))) == [
        Concept("ndc:00054429725", "Furosemide 40 mg", None, "atc:C03CA01"),
        Concept("local:a", "Ä", "local:b"),
        Concept("drug:furosemide", maps_to="atc:C03CA01"),
    ]
    with pytest.raises(NearcaseError, match=r"a\.csv, line 2: code: '123' needs its system"):
        list(read_concepts(write("a.csv", "code,title\n123,x\n")))
    with pytest.raises(NearcaseError, match="line 1: Expected the columns"):
        list(read_concepts(write("a.csv", "code,label\nlocal:a,x\n")))


def test_the_demo(convert, shared, write):
    records, summary = convert(shared / "formats" / "omop")
    assert summary.lines()[0] == "Read 852 encounters of 100 patients."
    assert "-5779522865065417426" in {record["encounter_id"] for record in records}
    assert not [code for code in summary.codes if code.startswith(("ndc:", "icd:")) or code == "omop:0"]
    assert len({record["patient_id"] for record in records if "death" in record}) == 15
    # The demo gives many admissions the concept of an emergency room, and some that of day surgery.
    mapping = write("map.toml", '[classes]\n8870 = "inpatient"\n8883 = "inpatient"')
    records, _ = convert(shared / "formats" / "omop", format="omop", mapping=mapping)
    assert sum(record.get("outcomes", {}).get("died", 0) for record in records) == 15
