"""Builds the web application. Nothing is built at import."""

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from app.access.ratelimit import Limiter
from app.api import admin, cds, codes, health, openapi, page, problems, queries, records, sign_in
from app.api.bodies import Budget
from app.api.metrics import Metrics
from app.api.observe import Observe
from app.api.trail import Refusals
from app.indexing import maintenance
from app.indexing.catching_up import TimedFollower
from app.query.readiness import warm_up
from app.service import Service
from app.settings import Settings
from ehr.errors import NearcaseError

DESCRIPTION = """Similar patients and likely next diagnoses, from a hospital's own records.

Nearcase supports a clinician's judgement. It is not a certified medical device."""
ROUTERS = [module.router for module in (queries, records, codes, admin, cds, sign_in, health, page)]


def create_app(settings: Settings, on_ready: Callable[[], None] | None = None) -> FastAPI:
    service = Service(settings)
    follower, refusals = TimedFollower(service), Refusals()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        count_refusals = partial(refusals.record_counts, service.store.audit)
        threading.Thread(target=maintenance.maintain_index, args=(follower, stop, warm_up), daemon=True).start()
        threading.Thread(
            target=maintenance.maintain_trail, args=(service.store, stop, count_refusals), daemon=True
        ).start()
        if on_ready:
            on_ready()
        yield
        stop.set()
        with suppress(NearcaseError):
            count_refusals(at_once=True)
        service.store.close()

    app = FastAPIOffline(
        title="Nearcase",
        version=version("nearcase"),
        description=DESCRIPTION,
        lifespan=lifespan,
        # Given as routes, not included as routers, which would be searched through on every request.
        routes=[route for router in ROUTERS for route in router.routes],
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # paths hold ids
        exception_handlers={NearcaseError: problems.handle, HTTPException: problems.handle},
    )
    app.add_middleware(Observe)
    app.openapi = cache(lambda: openapi.document_of(app))  # type: ignore[method-assign]
    app.state.service, app.state.follower = service, follower
    app.state.budget, app.state.refusals = Budget(), refusals
    app.state.limiter, app.state.metrics = Limiter(settings.redis_url), Metrics(follower)
    sign_in.configure(app, settings)
    cds.configure(app, settings)
    app.state.self_contained = service.database.embedded and not settings.redis_url
    return app
