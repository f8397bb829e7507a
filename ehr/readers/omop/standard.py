"""Standard concepts, whose ids mean the same in every export, with or without its vocabulary."""


def _each(value: str, *ids: int) -> dict[int, str]:
    return dict.fromkeys(ids, value)


SEXES = {8507: "male", 8532: "female", 8521: "other", 8570: "other"}

# The roots of the Visit domain, for the concepts under them that KINDS lacks. The first that applies decides.
ROOTS = {9201: "inpatient", 262: "inpatient", 9203: "emergency", 9202: "outpatient", 5083: "outpatient"}
ROOTS |= _each("other", 42898160, 581476, 581478, 581458, 32036)  # institution, home, ambulance, pharmacy, laboratory
KINDS = (
    ROOTS
    # Hospitals of each sort, intensive care, and observation stays.
    | _each("inpatient", 8717, 8913, 8971, 32037, 32254, 32760, 581379, 581383, 581384, 581385, 38004515)
    | _each("inpatient", 38004270, *range(38004274, 38004289), 38004290, 38004291)
    | _each("emergency", 8870, 581381)
    # Offices, clinics, day surgery, urgent care and telehealth.
    | _each("outpatient", 5084, 8716, 8756, 8761, 8782, 8883, 8940, 8947, 8949, 8966, 581477, 722455, 38004207)
    # Nursing homes, hospices and the like, to which patients are discharged. A move there is no readmission.
    | _each("other", 8546, 8615, 8668, 8676, 8827, 8850, 8863, 8920)
)
STILL_PATIENT = 32220
DIED = {4216643, 434489}

# Condition statuses: the primary diagnosis, at discharge or not said when, and then the one on admission.
RANKS: dict[int, float] = {32902: 1, 32903: 1, 32901: 1.5}
# The older type concepts: primary and first position; inpatient and outpatient claims, 1st to 15th; their primary.
RANKS |= {44786627: 1, 44786628: 1, 38000183: 0, 38000199: 0}
RANKS |= {first + n: n + 1 for first in (38000184, 38000200, 38000215, 38000230) for n in range(15)}
RESOLVED = 32906
PROBLEM_LIST = {32840, 38000245}
HOME_DRUGS = {32865, 44787730, 32830, 38000178}  # reported by the patient, or an entry in the medication list
SURVEYS = {32862, 32883, 45905771}

OPERATORS = {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}
ANSWERS = (
    {9189: "negative", 9191: "positive", 9192: "trace", 45878583: "negative", 45884084: "positive"}
    | _each("Yes", 4188539, 45877994)
    | _each("No", 4188540, 45878245)
    | _each("Detected", 4126681, 45877985)
    | _each("Not detected", 9190, 45880296)
    # Unknown, no information, and All of Us's "skip", "prefer not to answer" and "don't know".
    | _each("Unknown", 4129922, 45877986, 44814650, 44814653, 903096, 903079, 903087)
)
UNITS = {
    8840: "mg/dL", 8749: "umol/L", 8753: "mmol/L", 8713: "g/dL", 8636: "g/L", 8554: "%", 9557: "mEq/L",
    8876: "mm[Hg]", 9529: "kg", 8582: "cm", 9531: "kg/m2", 8848: "10*3/uL", 8645: "U/L", 8842: "ng/mL",
    8751: "mg/L", 8845: "pg/mL", 8541: "/min", 586323: "Cel", 9289: "[degF]", 8739: "[lb_av]", 9330: "[in_us]",
}  # fmt: skip
