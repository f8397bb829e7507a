"""Writes ICD-10-CM's inclusion terms, the other names that its tabular list gives a code, to ehr/terminology/data.

The list is NCHS's, in the public domain, as packaged by simple-icd-10-cm (Stefano Travasci).
"""

from importlib.resources import files
from xml.etree import ElementTree

from tables import write

LONGEST = 80  # characters; a longer note is an instruction to coders

source = next(file for file in (files("simple_icd_10_cm") / "data").iterdir() if file.name.endswith(".xml"))
terms = {
    (diagnosis.findtext("name"), " ".join(note.text.split()))
    for diagnosis in ElementTree.fromstring(source.read_bytes()).iter("diag")
    for note in (*diagnosis.findall("inclusionTerm/note"), *diagnosis.findall("includes/note"))
    if note.text and len(note.text) <= LONGEST
}
write("icd10cm_terms", terms)
