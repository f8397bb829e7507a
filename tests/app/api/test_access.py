import pytest

from app.settings import read_settings
from app.store import keys
from ehr.errors import NearcaseError


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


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


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_requests_with_no_key_are_limited_too(empty):
    http = empty.worker(failed_sign_ins_per_minute=2)
    paths = ["/admin/models", "/session", "/codes", "/sign-in/callback"]
    assert [http.get(path, headers={"Authorization": ""}).status_code for path in paths] == [401, 401, 429, 429]
    assert http.post("/cds-services/similar-patients", headers={"Authorization": ""}).status_code == 429
    assert http.get("/admin/models").status_code == 200


@pytest.mark.parametrize("password", ["one/sesame", "one#sesame", "12?sesame", "[sesame"])
def test_a_redis_password_that_needs_escaping_is_refused_and_not_repeated(monkeypatch, password):
    monkeypatch.setenv("NEARCASE_REDIS_URL", f"redis://:{password}@127.0.0.1:6379")
    with pytest.raises(NearcaseError, match="Percent-encode") as refusal:
        read_settings()
    assert "sesame" not in str(refusal.value)
