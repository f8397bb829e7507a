"""Settings, from `NEARCASE_*` in the environment."""

from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ehr.errors import NearcaseError

ENV_PREFIX = "NEARCASE_"
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True)

    home: Location = Field(default_factory=lambda: user_data_path("nearcase"))
    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False, pattern=r"^(redis|rediss|redis\+unix)://")
    device: Literal["cpu", "cuda"] = "cpu"
    exact_shards: bool = False
    bundle_id_prefix: str = ""
    bundle_identifier_system: str | None = None
    cds_config: Location | None = None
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
        raise NearcaseError("bad_setting", first["msg"], f"{ENV_PREFIX}{str(first['loc'][0]).upper()}") from None
