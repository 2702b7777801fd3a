import pytest
from sqlalchemy import text

from keelwatch.store.migrate import stored_revision
from tests.support.commands import keelwatch
from tests.support.events import call, loop
from tests.support.harness import START, Harness
from tests.support.streams import VARIED_RULES, mixed_stream


def variables(data_dir, database_url=None):
    return {"KEELWATCH_DATA_DIR": str(data_dir), "KEELWATCH_DATABASE_URL": database_url}


def own_variables(watch):
    url = watch.settings.database_url
    return variables(watch.settings.data_dir, url and url.get_secret_value())


def contents(watch):
    items = watch.every("/v1/runs") + watch.incidents() + watch.every("/v1/runs/run-0/events")
    return [{**item, "url": None} for item in items], watch.summary()


def filled(watch):
    watch.send(mixed_stream(1, START - 900))
    watch.tick()
    watch.send(loop(times=2))
    return contents(watch)


def carries_on(folder, expected, **store):
    with Harness(folder, VARIED_RULES, **store) as copy:
        assert contents(copy) == expected
        assert len(copy.send([call(), call(), *loop("new", service="new")])["directives"]) == 2


@pytest.mark.storage
def test_a_backup_of_a_running_server_restores_whole(start, new_store, tmp_path):
    watch, backup, store = start(VARIED_RULES), tmp_path / "backup.db", new_store()
    expected = filled(watch)
    assert keelwatch("store", "backup", backup, **own_variables(watch)).exit_code == 0
    assert backup.stat().st_mode & 0o077 == 0
    assert "not empty" in keelwatch("store", "restore", backup, **own_variables(watch)).output

    assert (
        keelwatch("store", "restore", backup, **variables(tmp_path / "new/data", **store)).exit_code
        == 0
    )
    carries_on(tmp_path / "new", expected, **store)


def test_a_sqlite_store_moves_to_postgres(postgres, tmp_path):
    url = postgres.new_database()
    with Harness(tmp_path / "old", VARIED_RULES) as watch:
        expected = filled(watch)
        assert "Stop it first" in keelwatch("store", "move", url, **own_variables(watch)).output
    assert keelwatch("store", "move", url, **own_variables(watch)).exit_code == 0
    carries_on(tmp_path / "new", expected, database_url=url)


def test_what_is_not_a_whole_backup_is_refused(watch, tmp_path):
    backup = tmp_path / "backup.db"
    keelwatch("store", "backup", backup, **own_variables(watch))
    for broken in (b"", b"not a database" * 100, backup.read_bytes()[:100_000]):
        backup.write_bytes(broken)
        result = keelwatch("store", "restore", backup, **variables(tmp_path / "new"))
        assert (result.exit_code, "not a whole Keelwatch backup" in result.output) == (1, True)
    assert "no store" in keelwatch("store", "backup", "x.db", **variables(tmp_path / "none")).output


def test_a_backup_leaves_the_store_of_another_version_as_it_is(watch, tmp_path):
    with watch.server.database.write() as tx:
        tx.exec(text("UPDATE alembic_version SET version_num = '0000'"))
    assert keelwatch("store", "backup", tmp_path / "b.db", **own_variables(watch)).exit_code == 0
    assert stored_revision(watch.server.database) == "0000"
