"""Fetches the chart of a launch from the EHR's FHIR API, and notes what could not be read."""

import asyncio
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import quote, urljoin

import httpx

from app.access.config import origin_of
from app.access.fetching import Reply, Unreachable, client_for, fetch
from app.cds import searches
from app.cds.searches import SEARCHES, Resource, Sent
from app.store.sign_ins import Launch
from ehr.encounter import parse_json
from ehr.errors import NearcaseError, Notice

TIME_LIMIT = 25.0  # seconds for the whole chart
SEARCH_BYTES = 8 << 20  # for all the pages of one search
TRIES = 5
AT_ONCE = 4


def scope_for(capabilities: list[str]) -> str:
    """Read access to what the searches fetch, in SMART's first syntax if the EHR knows no other."""
    access = "read" if "permission-v1" in capabilities and "permission-v2" not in capabilities else "rs"
    kinds = ("Patient", "Encounter", "Condition", "Procedure", "Observation", "MedicationRequest", "Medication")
    return " ".join(["launch", "openid", "fhirUser", *(f"patient/{kind}.{access}" for kind in kinds)])


def _pause(reply: Reply, tried: int) -> float:
    """`Retry-After` is seconds or a date."""
    told = reply.headers.get("retry-after", "").strip()
    with suppress(ValueError, OverflowError):
        return float(told) if told.isdecimal() else max(0, parsedate_to_datetime(told).timestamp() - time.time())
    return 0.25 * 2.0**tried


class _Reader:
    def __init__(self, client: httpx.AsyncClient, base: str, launch: Launch) -> None:
        self.client, self.base, self.launch = client, base, launch
        self.deadline, self.turns = time.monotonic() + TIME_LIMIT, asyncio.Semaphore(AT_ONCE)
        self.sent: Sent = {}
        self.unread: dict[str, str] = {}  # the cause, by the key of the search

    async def _get(self, url: str, limit: int) -> Reply:
        """The access token goes to the origin of the FHIR base and nowhere else."""
        headers = {"Accept": "application/fhir+json", "Authorization": f"Bearer {self.launch.access_token}"}
        for tried in range(1, TRIES + 1):
            async with self.turns:
                left = self.deadline - time.monotonic()
                reply = await fetch(self.client, url, [origin_of(self.base)], headers, seconds=left, limit=limit)
            if reply.status not in (429, 503) or tried == TRIES:
                break
            if time.monotonic() + (pause := _pause(reply, tried)) > self.deadline:
                break
            await asyncio.sleep(pause)
        return reply

    @staticmethod
    def _parsed(reply: Reply, kind: str) -> Resource:
        if reply.status != 200:
            raise Unreachable(f"it answered {reply.status}")
        with suppress(NearcaseError):
            if isinstance(resource := parse_json(reply.body), dict) and resource.get("resourceType") == kind:
                return resource
        raise Unreachable(f"its answer was no {kind}")

    async def _search(self, key: str, url: str) -> None:
        """The pages that were read are kept if a later one fails."""
        entries: list[Resource] = []
        whole: Resource = {"resourceType": "Bundle", "entry": entries}
        self.sent[key] = whole
        room, seen, reported_error = SEARCH_BYTES, {url}, False
        reply = await self._get(url, room)
        if reply.status == 400:  # a server may refuse the parameters that only save round trips
            reply = await self._get(url.partition("&_")[0], room)
        while True:
            page, room = self._parsed(reply, "Bundle"), room - len(reply.body)
            entries += [it for it in searches.objects(page.get("entry")) if not _is_outcome(it)]
            whole.setdefault("total", page.get("total"))
            reported_error |= searches.failed(page)
            if (following := searches.link(page, "next")) is None:
                break
            try:
                url = urljoin(url, str(following))
            except ValueError:
                raise Unreachable("it pointed to a malformed address") from None
            if url in seen:
                raise Unreachable("its pages went round in a circle")
            seen.add(url)
            reply = await self._get(url, room)
        if reported_error or searches.lacks_matches(whole):
            raise Unreachable("it reported an error" if reported_error else "it sent fewer than it had found")

    async def read(self, key: str) -> None:
        path = SEARCHES[key].template.replace(searches.PATIENT, quote(self.launch.patient, safe=""))
        path = path.replace(searches.ENCOUNTER, quote(self.launch.encounter or "", safe=""))
        try:
            if "?" in path:
                await self._search(key, f"{self.base}/{path}")
            else:
                reply = await self._get(f"{self.base}/{path}", SEARCH_BYTES)
                self.sent[key] = self._parsed(reply, path.partition("/")[0])
        except Unreachable as error:
            self.unread[key] = str(error)


def _is_outcome(entry: Resource) -> bool:
    return bool(searches.resources(entry.get("resource"), "OperationOutcome"))


async def fetch_chart(base: str, launch: Launch) -> tuple[Sent, list[Notice]]:
    """Raises if not even the patient can be read."""
    keys = [key for key in SEARCHES if key != "encounter" or launch.encounter]
    async with client_for(base) as client:
        reader = _Reader(client, base, launch)
        await asyncio.gather(*map(reader.read, keys))
    if cause := reader.unread.get("patient"):
        detail = f"The EHR did not give the patient: {cause}. Open Nearcase from the chart again"
        raise NearcaseError("ehr_unavailable", detail)
    sent, items = {key: reader.sent[key] for key in keys if key in reader.sent}, []
    for key in filter(reader.unread.__contains__, keys):
        extent = "sent only part" if searches.resources(sent.get(key)) else "sent nothing"
        items.append(f"{SEARCHES[key].title}: the EHR {extent} ({reader.unread[key]})")
    detail = "Part of the chart could not be read, and the answers do not take it into account"
    return sent, [Notice(code="partial_chart", detail=detail, items=items)] if items else []
