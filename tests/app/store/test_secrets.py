import subprocess

import psycopg
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.settings import Settings
from app.store.opening import embedded_files
from ehr.errors import NearcaseError
from tests.support import servers

SECRET = "s3cr3t"


@pytest.mark.parametrize("password", [f"a@{SECRET}", f"a@b/{SECRET}"])
def test_no_part_of_a_badly_written_password_is_quoted(password):
    with pytest.raises(NearcaseError, match="%40") as raised:
        embedded_files(Settings(database_url=f"postgresql://user:{password}@127.0.0.1/x"))
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_libpq_supplies_a_shard_s_password_and_no_dump_holds_it(settings, postgres, shards, tmp_path, monkeypatch):
    """The main server gets the password from a service file, as in docker-compose.shards.yml."""
    shard, name = shards[0], shards[0].new_database().rpartition("/")[2]
    shard.execute(f"CREATE ROLE {name} SUPERUSER LOGIN PASSWORD '{SECRET}'")
    rules = shard.folder / "data/pg_hba.conf"
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    shard.execute("SELECT pg_reload_conf()")
    url = f"postgresql://{name}:{SECRET}@127.0.0.1:{shard.port}/{name}"

    def attach(database_url):
        environment = settings.environment() | {"NEARCASE_DATABASE_URL": database_url}
        return CliRunner().invoke(cli, ["cluster", "init", "--shard", url], env=environment, catch_exceptions=False)

    monkeypatch.setenv("PGPASSWORD", SECRET)
    with pytest.raises(NearcaseError, match=r"The main database cannot reach a shard.*pgpass"):
        attach(settings.database_url)
    main = servers.Postgres("-c", "fsync=off")
    (services := main.folder / "shards.conf").write_text(f"[shards]\npassword={SECRET}\n")
    services.chmod(0o644)
    with monkeypatch.context() as patched:
        patched.delenv("PGPASSWORD")
        patched.setenv("PGSERVICEFILE", str(services))
        patched.setenv("PGSERVICE", "shards")
        main.start()
    try:
        attach(main.url())
        with psycopg.connect(main.url(), autocommit=True) as connection:  # as release 0.1.0 stored it
            [(server,)] = connection.execute("UPDATE shards SET url = %s RETURNING server", [url])
            connection.execute(f"ALTER USER MAPPING FOR nearcase SERVER {server} OPTIONS (ADD password '{SECRET}')")
        assert "is not used" in attach(main.url()).stderr
        dump = subprocess.run([postgres.programs / "pg_dump", main.url()], check=True, capture_output=True, text=True)
        assert dump.stdout.count("CREATE SERVER") == 1 and SECRET not in dump.stdout
    finally:
        main.__exit__()
