"""Starts and finds people's sign-ins, and holds the provider and the EHRs that can vouch for them."""

from collections.abc import Iterable

from app.access.config import SignInConfig
from app.access.issuers import Issuer
from app.store import patients_shown, sign_ins
from app.store.database import Database
from app.store.sign_ins import Launch, Person, SignIn


class Sessions:
    def __init__(self, config: SignInConfig, database: Database) -> None:
        self.config, self.database = config, database
        self.issuers = {party.url: Issuer(party) for party in (config.provider, *config.ehrs) if party}
        self.provider = self.issuers[config.provider.url] if config.provider else None
        self._lasting = config.limits.idle_minutes * 60, config.limits.session_hours * 3_600

    def ehr(self, iss: str) -> Issuer | None:
        issuer = self.issuers.get(iss.rstrip("/"))
        return issuer if issuer and issuer.party.is_ehr else None

    def scopes_of(self, person: Person) -> frozenset[str]:
        """They come from the present configuration, so a change to it holds for those who are signed in already."""
        return self.issuers[person.party].party.scopes_of(person.groups)

    def start(self, person: Person, launches: list[Launch]) -> str:
        patients_shown.forget_old(self.database)
        return sign_ins.start(self.database, person, launches, *self._lasting)

    def find(self, secrets: Iterable[str], *, active: bool) -> SignIn | None:
        for secret in secrets:
            found = sign_ins.find(self.database, secret, *self._lasting, active=active)
            if found and found.person.party in self.issuers:
                return found
        return None
