"""Which texts are results. A note or a name could identify the patient, and "Unknown" says nothing about them."""

import re

from ehr.timeline.facts import LONGEST_ANSWER

UNANSWERED = "answers that say the value is unknown, withheld or not measured"
NOTHING_KNOWN = "entries that say there are no known problems, drugs or procedures"
PERSONAL = "text results that are notes, or could identify someone"

# The short words are the codes of HL7's null flavours, which REDCap uses too.
_UNANSWERED = re.compile(
    r"(asked,? (but )?|temporarily |status )?unknown( \(qualifier value\)| if ever smoked)?|unknown/invalid|missing"
    r"|unk|ni|nask|asku|navu?|msk|n/?[ad]|tnp|qns|pending|cancell?ed|masked|unavailable|unspecified|\*{3,}"
    r"|(test )?not (yet )?(known|asked|answered|applicable|available|done|performed|measured|recorded|reported|stated"
    r"|assessed|tested|documented|specified|collected|obtained|calculated|on file|sure)"
    r"|no (answer|information|data|response)"
    r"|((patient|pt|asked,? but) )?(declined?|refused)( to .*)?|(patient )?unable to (answer|assess|obtain|calculate)"
    r"|(i )?(prefers?|chooses?|chose) not to .*|(i )?(don.?t|do not|doesn.?t) know|see (comments?|notes?|below|report)"
    r"|(specimen )?ha?emoly[sz]ed|quantity not sufficient|tobacco smoking consumption unknown.*"
)
# SNOMED CT's "No known allergy", "No current problems", "No known medications" and the like.
NONE_KNOWN = frozenset(
    f"snomed:{code}"
    for code in (716186003, 409137002, 428607008, 429625007, 160244002, 160245001, 787480003, 787481004, 787482006)
)
_NONE_KNOWN = re.compile(
    r"no (known|current|active|chronic|pertinent|significant|relevant|home|information about)\b.*"
    r"|nk[dfm]?a|nil( known)?"
    r"|no (problems?|diagnos[ie]s|medications?|meds|drugs?|procedures?)( (on file|recorded|info|known))?|none( known)?"
)
_PERSONAL_NAME = re.compile(
    r"\b((first|last|sur|fore|nick|user|full|pt|pat|[flm])?names?|initials|signature|signed|address\d?|addr\d?|street"
    r"|city|town|county|zip(code)?|postal|postcode|(tele|cell)?phone\d?|tel|mobile|fax|e ?mail|dob|birthplace|birthdate"
    r"|identifier|id|mrn|ssn|passport|licen[cs]e|contact|kin|guardian|employer|clinician|physician)\b"
    r"|(record|hospital|nhs|insurance|account|member|policy) (no|number)|social security|(date|place) of birth"
    r"|birth (date|place)|\bloinc (56799 0|45392 8|45394 4|54125 0|21112 8|42077 8|45396 9|76435 7)\b"
)
_PERSONAL_VALUE = re.compile(
    r"[\w.+-]@[\w-]+\.\w|\(\d{2,5}\) ?\d{3}|\b\d{3}[-. ]\d{2,3}[-. ]\d{4}\b|^\+\d[\d ()-]{8,}$"
    r"|^0\d{2,4}[ -]\d[\d -]{5,}$"
    r"|\b\d{4}-\d\d-\d\d|\b\d\d?[/.]\d\d?[/.](19|20)\d\d\b|\b(Dr|Mrs?|Ms)\.? [A-Z]"
)


def is_unanswered(text: str) -> bool:
    """
    >>> is_unanswered("Patient declined"), is_unanswered("Not detected")
    (True, False)
    """
    return bool(_UNANSWERED.fullmatch(text[:100].strip(" .").casefold()))


def says_none(text: str) -> bool:
    """Whether a text in a list of problems, drugs or procedures only says that the list is empty.

    >>> says_none("No known active problems"), says_none("no-medication-info"), says_none("Nocturia")
    (True, True, False)
    """
    return bool(_NONE_KNOWN.fullmatch(text[:100].replace("-", " ").strip(" .*").casefold()))


def asks_for_identity(name: str) -> bool:
    """Whether a question or a column, by its name, holds a name, an address, a number to call or an identifier.

    >>> asks_for_identity("next_of_kin_contact"), asks_for_identity("PatientName"), asks_for_identity("Ethnicity")
    (True, True, False)
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name[:500])
    return bool(_PERSONAL_NAME.search(words.casefold()))


def is_personal(text: str, longest: int = LONGEST_ANSWER) -> bool:
    """Whether a text is too long to be an answer, or holds a phone number, an e-mail address, a date or a title."""
    return len(text) > longest or bool(_PERSONAL_VALUE.search(text))
