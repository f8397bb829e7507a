"""The kind of an encounter, from the words that a site has for it."""

import re

# Tried in order: a "pre-admission" is no admission, and an "emergency admission" is one.
_WORDS = (
    ("other", r"pre ?(admi\w+|reg\w*)|support op|telephone|phone|telemedicine|telehealth|virtual|video|refill"),
    ("other", r"message|letter|orders only|documentation|surgery log|home (health|care|visit)|^(other|home|vr|hh)$"),
    ("outpatient", r"out ?patient|ambulatory|day (case|surgery|patient)|urgent ?care|^(amb|op)$"),
    ("emergency", r"emergency (room|department|dept|patient)|^(emergency|ed|er|emer|a e)( visit| encounter)?$"),
    ("inpatient", r"in ?patient|admission|hospitali[sz]ation|short stay|^(observation|imp|ip)( encounter)?$"),
    ("outpatient", r"clinic|office|appointment|wellness|check ?up|recurring|^hov$"),
)


def kind_in_words(text: str) -> str | None:
    """
    >>> [kind_in_words(text) for text in ("In-Patient", "Preadmission", "Emergency room admission", "Discharge")]
    ['inpatient', 'other', 'emergency', None]
    """
    words = re.sub(r"[\W_]+", " ", text[:200].casefold()).strip()
    return next((kind for kind, pattern in _WORDS if re.search(rf"\b(?:{pattern})\b", words)), None)
