"""Settings, from `NEARCASE_*` in the environment."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ehr.errors import NearcaseError

ENV_PREFIX = "NEARCASE_"
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


def _unambiguous(url: str) -> str:
    """The Redis client would take part of such a password for the port, and print it in its error."""
    try:
        parts = urlsplit(url)
        if "@" not in parts.path + parts.query + parts.fragment and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("Expected redis://USER:PASSWORD@HOST:PORT. Percent-encode any / ? # [ ] or @ in the password")


RedisUrl = Annotated[str, Field(pattern=r"^(redis|rediss|redis\+unix)://"), AfterValidator(_unambiguous)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    home: Location = Field(default_factory=lambda: user_data_path("nearcase"))
    database_url: str | None = Field(default=None, repr=False)
    redis_url: RedisUrl | None = Field(default=None, repr=False)
    device: Literal["cpu", "cuda"] = "cpu"
    exact_shards: bool = False
    bundle_id_prefix: str = ""
    bundle_identifier_system: str | None = None
    bundle_mapping: Location | None = None
    cds_config: Location | None = None
    sign_in_config: Location | None = None
    failed_sign_ins_per_minute: int = Field(default=60, ge=1)
    fold_after: int = Field(default=20_000, ge=1)

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these settings."""
        return {f"{ENV_PREFIX}{name.upper()}": "" if value is None else str(value) for name, value in self}


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        name = f"{ENV_PREFIX}{str(first['loc'][0]).upper()}"
        raise NearcaseError("bad_setting", first["msg"].removeprefix("Value error, "), name) from None
