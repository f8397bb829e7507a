import re

import pytest
from fastapi.routing import APIRoute

from app.api.guard import Guarded
from app.store import keys
from ehr.errors import NearcaseError

PUBLIC = {"/", "/healthz", "/readyz", "/metrics", "/docs", "/docs/oauth2-redirect", "/cds-services"}
PUBLIC |= {"/sign-in", "/sign-in/options", "/launch"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_route_refuses_no_key_a_revoked_key_and_each_wrong_scope(empty):
    database = empty.service.database
    scoped = {scope: keys.create(database, scope, [scope]) for scope in ("query", "write")}
    revoked = keys.create(database, "revoked", ["admin"])
    http = empty.worker(failed_sign_ins_per_minute=1_000)
    assert http.get("/admin/models", headers=bearer(revoked)).status_code == 200
    keys.revoke(database, "revoked")
    routes = [route for route in http.app.routes if isinstance(route, APIRoute)]
    assert {route.path for route in routes if not isinstance(route, Guarded)} <= PUBLIC
    for route in (route for route in routes if isinstance(route, Guarded)):
        [method], path = route.methods, route.path_format.replace("{id}", "x")
        if path in ("/sign-in/callback", "/launch/callback", "/session", "/sign-out", "/launch/chart"):
            continue
        for header in ("", "Bearer", "Basic abc", "Bearer wrong", f"Bearer {revoked}"):
            reply = http.request(method, path, headers={"Authorization": header})
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
        writes = method == "DELETE" or (method, path) == ("POST", "/encounters")
        needed = None if re.match("/(admin|cds-services)/", path) else "write" if writes else "query"
        for scope, key in scoped.items():
            refused = http.request(method, path, headers=bearer(key)).status_code in (401, 403)
            assert refused == (scope != needed), (path, scope)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_keys_are_stored_hashed(empty):
    assert not any(empty.key.encode() in path.read_bytes() for path in empty.settings.home.iterdir())
    with pytest.raises(NearcaseError, match="There is a key named admin"):
        keys.create(empty.service.database, "admin", ["query"])


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_rate_limits_are_shared_through_redis_and_fall_back_without_it(empty, redis):
    limited = bearer(keys.create(empty.service.database, "limited", ["admin"], "3/hour"))
    workers = [empty.worker(redis_url=redis.url, failed_sign_ins_per_minute=3) for _ in range(2)]

    def statuses(headers, order):
        return [workers[n].get("/admin/models", headers=headers).status_code for n in order]

    assert statuses(limited, [0, 1, 0, 1]) == [200, 200, 200, 429]
    assert 3_000 < int(workers[0].get("/admin/models", headers=limited).headers["retry-after"]) <= 3_600
    assert statuses(bearer("wrong"), [0, 1, 0, 1]) == [401, 401, 401, 429]
    assert statuses({}, [0, 1]) == [200, 200]
    redis.stop()
    assert statuses(limited, [0, 0, 0, 0, 1]) == [200, 200, 200, 429, 200]
