"""One turn of a conversation whose history is in a database, once for each driver.

Each saves the question, reads the history, asks, and saves the answer. It returns what it read along the way.
"""

import asyncio
import contextlib
import json
import sqlite3

import aiosqlite
import asyncpg
import psycopg
import psycopg2.extras
import psycopg2.pool
import psycopg_pool
import redis
import redis.asyncio
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

QUESTION = "Was it refunded?"
EARLIER = "My order is A19."
SELECT = "select id, text, at from turns order by id"
INSERT = "insert into turns (text) values (%s)"


def reset(url):
    """Leave only the earlier turn."""
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            return client.flushall(), client.rpush("turns", json.dumps({"text": EARLIER}))
    with contextlib.closing(connect(url)) as connection, contextlib.closing(connection.cursor()) as cursor:
        cursor.execute("drop table if exists turns")
        key = "serial" if url.startswith("postgres") else "integer"
        cursor.execute(f"create table turns (id {key} primary key, text text, at timestamp default current_timestamp)")
        cursor.execute(f"insert into turns (text) values ('{EARLIER}')")
        return connection.commit()


def texts(url):
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            return [json.loads(turn)["text"] for turn in client.lrange("turns", 0, -1)]
    with contextlib.closing(connect(url)) as connection:
        return [text for _, text, _ in connection.execute(SELECT)]


def connect(url):
    return psycopg.connect(url) if url.startswith("postgres") else sqlite3.connect(url)


def with_sqlite3(path, ask):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.row_factory = sqlite3.Row
        connection.execute("pragma foreign_keys = on")
        number = connection.execute("insert into turns (text) values (?)", [QUESTION]).lastrowid
        rows = list(connection.cursor().execute(SELECT))
        answer = ask([row["text"] for row in rows])
        count = connection.executemany("insert into turns (text) values (:text)", iter([{"text": answer}])).rowcount
    return number, [row.keys() for row in rows], count


async def with_aiosqlite(path, ask):
    async with aiosqlite.connect(path) as connection:
        number = (await connection.execute("insert into turns (text) values (?)", [QUESTION])).lastrowid
        async with connection.execute(SELECT) as cursor:
            answer = ask([text async for _, text, _ in cursor])
        await connection.execute("insert into turns (text) values (?)", [answer])
        await connection.commit()
    return number, cursor.description


def with_psycopg(url, ask):
    with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as connection:
        with connection.transaction():
            saved = connection.execute(INSERT + " returning id", [QUESTION]).fetchone()
        cursor = connection.cursor(binary=True).execute(psycopg.sql.SQL(SELECT))
        rows = cursor.fetchmany(1) + list(cursor)
        answer = ask([row["text"] for row in rows])
        connection.cursor().executemany(INSERT, ([text] for text in [answer]))
    return saved, [type(row["at"]) for row in rows], [(each.name, each.type_code) for each in cursor.description]


async def with_psycopg_pool(url, ask):
    async with psycopg_pool.AsyncConnectionPool(url, min_size=1, open=False) as pool, pool.connection() as connection:
        await pool.check()
        async with connection.pipeline():
            await connection.execute(INSERT, [QUESTION])
            rows = await (await connection.execute(SELECT)).fetchall()
        cursor = await connection.execute(INSERT, [ask([text for _, text, _ in rows])])
    return cursor.rowcount, cursor.statusmessage


def with_psycopg2(url, ask):
    pool = psycopg2.pool.ThreadedConnectionPool(1, 1, url)
    with pool.getconn() as connection, connection.cursor(cursor_factory=psycopg2.extras.RealDictCursor) as cursor:
        cursor.execute(INSERT + " returning id", [QUESTION])
        saved = cursor.fetchone()
        cursor.execute(SELECT)
        rows = list(cursor)
        answer = ask([row["text"] for row in rows])
        psycopg2.extras.execute_values(cursor, "insert into turns (text) values %s", [[answer]])
        facts = saved, [type(row["at"]) for row in rows], cursor.rowcount, cursor.statusmessage, cursor.description
    pool.closeall()
    return facts


async def with_asyncpg(url, ask):
    async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
        async with pool.acquire() as connection, connection.transaction():
            number = await connection.fetchval("insert into turns (text) values ($1) returning id", QUESTION)
        rows = await pool.fetch(SELECT)
        status = await pool.execute("insert into turns (text) values ($1)", ask([row["text"] for row in rows]))
    return number, [type(row) for row in rows], status


class Base(orm.DeclarativeBase):
    pass


class Turn(Base):
    __tablename__ = "turns"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    text: orm.Mapped[str]


def _orm_turn(session, ask):
    session.add(question := Turn(text=QUESTION))
    session.flush()
    number = question.id
    answer = ask([turn.text for turn in session.scalars(sqlalchemy.select(Turn).order_by(Turn.id))])
    session.add(Turn(text=answer))
    session.commit()
    return number


def orm_url(url, driver):
    return url.replace("postgresql", f"postgresql+{driver}") if "://" in url else f"sqlite+{driver}:///{url}"


def with_sqlalchemy(driver):
    def turn(url, ask):
        engine = sqlalchemy.create_engine(orm_url(url, driver), pool_pre_ping=True)
        with contextlib.ExitStack() as stack, orm.Session(engine) as session:
            stack.callback(engine.dispose)
            return _orm_turn(session, ask)

    async def async_turn(url, ask):
        engine = create_async_engine(orm_url(url, driver), pool_pre_ping=True)
        async with contextlib.AsyncExitStack() as stack, AsyncSession(engine) as session:
            stack.push_async_callback(engine.dispose)
            return await session.run_sync(_orm_turn, ask)

    return async_turn if driver in ("asyncpg", "aiosqlite") else turn


def with_redis(url, ask):
    with redis.from_url(url) as client:
        client.ping()
        number = client.rpush("turns", json.dumps({"text": QUESTION}))
        turns = client.lrange("turns", 0, -1)
        answer = ask([json.loads(turn.decode())["text"] for turn in turns])
        return number, client.pipeline().rpush("turns", json.dumps({"text": answer})).expire("turns", 600).execute()


async def with_async_redis(url, ask):
    async with redis.asyncio.from_url(url, decode_responses=True) as client, client.pipeline() as pipeline:
        number = await client.rpush("turns", json.dumps({"text": QUESTION}))
        await pipeline.watch("turns")
        answer = ask([json.loads(turn)["text"] for turn in await pipeline.lrange("turns", 0, -1)])
        pipeline.multi()
        return number, await pipeline.rpush("turns", json.dumps({"text": answer})).execute()


DRIVERS = {
    "sqlite3": ("sqlite", with_sqlite3),
    "aiosqlite": ("sqlite", with_aiosqlite),
    "psycopg": ("postgres", with_psycopg),
    "psycopg-pool": ("postgres", with_psycopg_pool),
    "psycopg2": ("postgres", with_psycopg2),
    "asyncpg": ("postgres", with_asyncpg),
    **{f"sqlalchemy-{each}": ("sqlite", with_sqlalchemy(each)) for each in ("pysqlite", "aiosqlite")},
    **{f"sqlalchemy-{each}": ("postgres", with_sqlalchemy(each)) for each in ("psycopg", "psycopg2", "asyncpg")},
    "redis": ("redis", with_redis),
    "redis-asyncio": ("redis", with_async_redis),
}


def run(turn, url, ask):
    given = turn(url, ask)
    return asyncio.run(given) if asyncio.iscoroutine(given) else given
