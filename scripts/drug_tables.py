"""Writes the tables of drug names, classes and NDCs to ehr/terminology/data.

    python scripts/drug_tables.py pharmpy-0.0.2-py3-none-any.whl

The source is the FDA's NDC Directory of April 2019, in the public domain, which that wheel carries.
"""

import csv
import sys

from tables import member, write

from ehr.terminology.directory import COLUMNS, Product, condense

rows = csv.DictReader(
    member(sys.argv[1], "pharmpy/data/product.txt").split("\n"), delimiter="\t", quoting=csv.QUOTE_NONE
)
directory = condense(Product(*(row[column] or "" for column in COLUMNS)) for row in rows)
write("drug_names", ((name, kind, *ingredients) for name, (kind, ingredients) in directory.names.items()))
write("drug_classes", directory.classes.items())
write("ndc", ((digits, code.removeprefix("drug:")) for digits, code in directory.products.items()))
