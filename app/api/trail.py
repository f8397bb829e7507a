"""What the audit trail learns from a request itself, and how many entries refused callers may add to it."""

import threading
import time
from collections import Counter
from contextlib import suppress
from urllib.parse import unquote

from fastapi import Request

from app.api import bodies
from app.store import audit, reading
from app.store.audit import Event
from app.store.database import Database
from ehr.encounter import MAX_TEXT, parse_json
from ehr.errors import NearcaseError

MAX_ADDRESS = 64
WINDOW = 60.0  # seconds
EACH_CALLER, WHEN_LIMITED, ALL_CALLERS = 60, 3, 300  # entries in one window


def person_in(header: str) -> str:
    """`X-Acting-User` is percent-encoded UTF-8. Clients that send raw UTF-8 or raw Latin-1 lose nothing either.

    >>> {person_in(name) for name in ("Dr%20M%C3%BCller", "Dr Müller", "Dr Müller".encode().decode("latin-1"))}
    {'Dr Müller'}
    >>> person_in("100% sure, %FC, %00")
    '100% sure, %FC, %00'
    """
    with suppress(UnicodeError):
        header = header.encode("latin-1").decode()  # the server has read the bytes as Latin-1
    with suppress(UnicodeError):
        return header if "%00" in header else unquote(header, errors="strict")
    return header


def event_of(request: Request, action: str) -> Event:
    event = Event(action, request_id=request.scope["request_id"])
    event.client = request.client.host[:MAX_ADDRESS] if request.client else None
    if header := request.headers.get("x-acting-user"):
        event.acting_user = person_in(header)[:MAX_TEXT]
    return event


def check_acting_user(request: Request) -> None:
    header = request.headers.get("x-acting-user", "")
    if len(header) > MAX_TEXT and len(person_in(header)) > MAX_TEXT:
        raise NearcaseError("invalid_input", f"A name has at most {MAX_TEXT:,} characters", "X-Acting-User")


def _id(value: object) -> str | None:
    return value if isinstance(value, str) and 0 < len(value) <= MAX_TEXT and "\0" not in value else None


def note_wanted(event: Event, request: Request, body: bytes | bytearray, database: Database) -> None:
    """Names the patient whom a failed request asked for, in its path or at the top of a small body."""
    named: object = {}
    if event.action.endswith(" /patients/{id}"):
        named = {"patient_id": request.path_params["id"]}
    elif event.action.endswith(" /encounters/{id}"):
        named = {"encounter_id": request.path_params["id"]}
    elif 0 < len(body) <= bodies.SMALL:
        with suppress(NearcaseError):
            named = parse_json(bytes(body))
    if event.patients or not isinstance(named, dict):
        return
    if patient_id := _id(named.get("patient_id")):
        event.patients = [patient_id]
    elif encounter_id := _id(named.get("encounter_id")):
        event.target = event.target or encounter_id
        with suppress(NearcaseError):
            event.patients = [reading.encounter(database, encounter_id)["patient_id"]]


class Refusals:
    """Bounds the entries of callers who were not admitted. Past the bound, one entry a minute counts the rest."""

    def __init__(self) -> None:
        self._lock, self._began = threading.Lock(), time.monotonic()
        self._listed: Counter[tuple[str | None, str | None, str]] = Counter()
        self._unlisted: Counter[tuple[str | None, str | None, str]] = Counter()
        self._totals: Counter[bool] = Counter()  # by whether the caller has a name, so that strangers crowd out no key

    def lists(self, event: Event) -> bool:
        """Whether this refusal gets an entry of its own. If not, it is counted."""
        caller, named = (event.actor, event.client, event.outcome), event.actor is not None
        allowed = WHEN_LIMITED if event.outcome == "rate_limited" else EACH_CALLER
        with self._lock:
            if self._listed[caller] < allowed and self._totals[named] < ALL_CALLERS:
                self._listed[caller] += 1
                self._totals[named] += 1
                return True
            self._unlisted[caller if caller in self._listed else (None, None, event.outcome)] += 1
            return False

    def record_counts(self, database: Database, at_once: bool = False) -> None:
        """Ends the window if its time is up."""
        with self._lock:
            if not at_once and time.monotonic() < self._began + WINDOW:
                return
            unlisted, self._began = self._unlisted, time.monotonic()
            self._listed, self._unlisted, self._totals = Counter(), Counter(), Counter()
        for (actor, client, outcome), count in unlisted.items():
            event = Event("further requests", actor, client=client, target=f"{count} requests", outcome=outcome)
            audit.record(database, event, flush=False)
