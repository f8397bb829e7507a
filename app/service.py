"""What every use case starts from: the settings, the open store, and the models and terminology read from it."""

from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from app.settings import Settings
from app.store import concepts, models, revisions
from app.store.opening import open_store
from app.store.upgrading import finish_upgrade
from ehr.errors import NearcaseError
from ehr.terminology.trees import Terminology

if TYPE_CHECKING:
    from model.file import Model

NO_MODEL = "No model is active yet. Load encounters, and run `nearcase train`"


def check_device(settings: Settings) -> None:
    if settings.device == "cuda":
        import torch

        if not torch.cuda.is_available() or not find_spec("triton"):
            detail = "No CUDA GPU can be used here. Install the GPU build on a machine that has one, or unset this"
            raise NearcaseError("bad_setting", detail, "NEARCASE_DEVICE")


class Service:
    def __init__(self, settings: Settings, create: bool = True) -> None:
        check_device(settings)
        self.settings = settings
        self.store = open_store(settings, create)
        self.database = self.store.records
        finish_upgrade(self.store)
        self.model = lru_cache(2)(self._model)
        self.terminology = lru_cache(1)(self._terminology)

    def _model(self, model_id: str) -> "Model":
        from model.file import from_bytes  # torch takes seconds to import, and many commands need no model

        model = from_bytes(models.file(self.database, model_id))
        if model.retriever:
            model.retriever.to(self.settings.device)
        return model

    def _terminology(self, revision: int) -> Terminology:
        """The terminology at this revision or later. A write checks, as it commits, that it was not later."""
        with self.database.connected() as connection:
            return concepts.read(connection)

    def named_or_active(self, model_id: str | None) -> str:
        if not (model_id := model_id or revisions.current(self.database).model_id):
            raise NearcaseError("no_model", NO_MODEL)
        models.code_bytes(self.database, model_id)  # raises if there is none such
        return model_id

    def current_terminology(self) -> Terminology:
        return self.terminology(revisions.current(self.database).terminology)


def terminology_if_stored(settings: Settings) -> Terminology:
    """For work that needs no store, and should not create one."""
    try:
        return Service(settings, create=False).current_terminology()
    except NearcaseError as error:
        if error.code != "no_store":
            raise
        return Terminology()
