"""What a statement's text shows. A mistake towards "write" holds a probe; one towards "set-up" would lose a step."""

import pytest

from replaykit.cassette import statements


@pytest.mark.parametrize(
    ("sql", "name", "effect", "tables"),
    [
        (
            'SELECT t.id FROM public."Turns" t, users AS u JOIN orders o ON 1',
            "SELECT turns",
            "read",
            "orders turns users",
        ),
        ("select (select max(n) from notes) from turns for update of turns", "SELECT turns", "read", "notes turns"),
        ("/* delete from x */ select 'update y set' from turns -- insert into z", "SELECT turns", "read", "turns"),
        ("with last as (select * from turns) select * from last", "WITH turns", "read", "turns"),
        ("with gone as (delete from turns returning *) select * from gone", "WITH turns", "write", "turns"),
        ("insert into turns(a) values (1) on conflict (a) do update set a = 2", "INSERT turns", "write", "turns"),
        ("UPDATE OR REPLACE `turns` SET a = 1", "UPDATE turns", "write", "turns"),
        ("select * into copy from turns", "SELECT copy", "write", "copy turns"),
        ("create table turns (a); insert into turns values (';')", "INSERT turns", "write", "turns"),
        ("select refund(19)", "SELECT", "read", ""),
        ("select * from refunds_of('A19')", "SELECT", "read", ""),
        ("call refund(19)", "CALL", "write", ""),
        ("do $$ begin delete from turns; end $$", "DO", "write", ""),
    ],
)
def test_a_statement_that_is_a_step(sql, name, effect, tables):
    found = statements.of_sql(sql)

    assert (found.name, found.effect, sorted(found.subjects), found.is_setup) == (name, effect, tables.split(), False)


@pytest.mark.parametrize(
    "sql",
    [
        ";",
        "SELECT 1",
        "select pg_catalog.version()",
        "BEGIN IMMEDIATE",
        "PRAGMA journal_mode=WAL",
        "select name from sqlite_master",
        "SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;",
        "create table if not exists turns (a references users on update cascade)",
    ],
)
def test_one_that_only_sets_the_connection_up(sql):
    assert statements.of_sql(sql).is_setup


def test_an_update_changes_only_the_reads_of_its_columns():
    touch = {"sql": "update chats set seen_at = now(), turns = turns + 1 where id = 1"}
    reads = ("select id from chats", "select id from chats order by turns", "select * from chats")

    assert [statements.may_change(touch, {"sql": read}) for read in reads] == [False, True, True]


def test_a_pipeline_writes_if_any_of_its_commands_does():
    found = statements.of_commands([["LRANGE", "a", 0, -1], ["DEL", "b", "c"]])

    assert (found.name, found.effect, found.subjects, found.gives_data) == ("DEL", "write", {"a", "b", "c"}, True)
