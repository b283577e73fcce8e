"""What an SQL statement or a Redis command does, as far as its text shows.

This is no parser. A statement that it does not know is taken for a write, which a rerun never sends.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from replaykit.providers import Json


@dataclass(frozen=True)
class Statement:
    """Several that are sent together count as one."""

    name: str
    """A verb, and for SQL the first table: `SELECT turns`. A Redis pipeline has several verbs: `RPUSH+EXPIRE`."""
    effect: Literal["read", "write"]
    subjects: frozenset[str]
    """Its tables or keys. With none, it may concern any."""
    is_setup: bool = False
    """Whether it concerns only the connection or the schema. A warm process skips what a new one sends."""
    gives_data: bool = True
    """If not, the answer is a bare acknowledgement."""


_COMMENT_OR_TEXT = re.compile(r"--[^\n]*|/\*.*?\*/|'(?:[^']++|'')*+'|\$([a-z_]*)\$.*?\$\1\$", re.S | re.I)
_NAME = r"[\w.$]++"
_SOURCES = re.compile(rf"\b(?:from|join) (?:only )?((?:{_NAME}(?: as)?(?: \w+)? ?, ?)*{_NAME}(?! ?\())")
_TARGET = re.compile(
    rf"\b(?:into|delete from|truncate(?: table)?|(?<!do )(?<!for )(?<!key )update(?: or \w+)?) (?:only )?({_NAME})"
)
_SUBQUERY = re.compile(r"(\w+)(?: ?\([\w, ]*\))? as (?:not )?(?:materialized )?\(")
_BRACKETED = re.compile(r"\([^()]*\)")
_ASSIGNED = re.compile(r"(?: set |, ?)(\w+) ?=")
_FUNCTION = re.compile(r"(\w+) ?\(")
_CATALOG = re.compile(r"pg_|information_schema\.|(\w+\.)?sqlite_")
_ABOUT_THE_SERVER = re.compile(r"pg_|current_|sqlite_|to_reg|(version|set_config|cast|varchar|select)$")
_READING_PRAGMA = re.compile(r"_x?info\b|_list\b|(version|read_uncommitted)$")

_READS = {"select", "with", "values", "table", "show", "explain"}
_SETUP = {
    *("", "begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release", "lock"),
    *("set", "reset", "show", "pragma", "discard", "deallocate", "close", "listen", "unlisten", "attach", "detach"),
    *("create", "alter", "drop", "comment", "analyze", "vacuum", "reindex"),
}

_MOST_NAMED = 4
_REDIS_SETUP = {
    *("PING", "ECHO", "INFO", "HELLO", "AUTH", "SELECT", "CLIENT", "CONFIG", "MODULE", "SCRIPT", "WATCH", "UNWATCH"),
    *("FT.CREATE", "FT.INFO", "FT._LIST"),
}
_REDIS_READ = re.compile(
    r"[HM]?GET|HMGET|HGETALL|GET(RANGE|BIT)|H?(EXISTS|KEYS|STRLEN)|HVALS|H?P?TTL|TYPE|DUMP|DBSIZE|TIME|[HSZ]?SCAN"
    r"|[HLX]LEN|[LXZ](REV)?RANGE(BYSCORE|BYLEX)?|LINDEX|LPOS|[SZ]CARD|SMEMBERS|SM?ISMEMBER|[SZ]RANDMEMBER"
    r"|[SZ](INTER|UNION|DIFF)|ZM?SCORE|Z(REV)?RANK|(Z|ZLEX|BIT|PF)COUNT|XREAD|\w+_RO"
    r"|JSON\.(M?GET|TYPE|\w+LEN|OBJKEYS)|FT\.(SEARCH|AGGREGATE)"
)
_REDIS_WRITE_THAT_READS = re.compile(r"\w*(POP|MOVE)\w*|\w*(IN|DE)CR\w*|GET\w+|EVAL\w*|FCALL|XREADGROUP|X\w*CLAIM")
_REDIS_MANY_KEYS = {"DEL", "UNLINK", "EXISTS", "MGET", "MSET", "RENAME", "COPY", "SINTER", "SUNION", "SDIFF", "LMOVE"}
_REDIS_ANY_KEY = re.compile(r"KEYS|SCAN|DBSIZE|FLUSH\w+|EVAL\w*|FCALL\w*|XREAD\w*|FT\.\w+")


def of_request(request: Json) -> Statement:
    """For the request of a database step."""
    if "sql" in request:
        return of_sql(request["sql"])
    return of_commands(request.get("commands") or [request["command"]])


@functools.lru_cache(maxsize=512)
def of_sql(sql: str) -> Statement:
    return _together([_one_statement(text.strip()) for text in bare(sql).split(";")])


def of_commands(commands: Sequence[Sequence[Json]]) -> Statement:
    each = [_one_command(words) for words in commands]
    whole = _together(each)
    names = dict.fromkeys(one.name for one in each if (one.effect, one.is_setup) == (whole.effect, whole.is_setup))
    return replace(whole, name="+".join(list(names)[:_MOST_NAMED]))


def may_change(write: Json, read: Json) -> bool:
    """Whether a write to one of a read's tables or keys may change its result. Both are requests."""
    if "sql" not in write or "sql" not in read or not (text := bare(write["sql"])).startswith("update "):
        return True
    words = re.findall(r"\w+|\*", bare(read["sql"]))
    return ";" in text.rstrip("; ") or any(word in words for word in ("*", *_ASSIGNED.findall(text))) or "set (" in text


def asks_about_keys(request: Json) -> bool:
    """Whether it asks only if keys exist, or of which type they are, and not what they hold."""
    return all(verb in ("TYPE", "EXISTS") for verb in verbs(request)) and "sql" not in request


def verbs(request: Json) -> tuple[str, ...]:
    """Those of its Redis commands."""
    commands = request.get("commands") or ([request["command"]] if "command" in request else [])
    return tuple(str(words[0]).upper() for words in commands)


def bare(sql: str) -> str:
    """In lower case and on one line, without comments, quoted text, or the quotes around names."""
    text = _COMMENT_OR_TEXT.sub(lambda found: " " if found[0][0] in "-/" else "''", sql)
    return " ".join(re.sub(r'["`]', "", text).lower().split())


def _one_statement(text: str) -> Statement:
    verb = re.split(r"\W", text.lstrip("( "), maxsplit=1)[0]
    if verb in _SETUP:
        reads = verb in ("", "show") or (verb == "pragma" and bool(_READING_PRAGMA.search(text)))
        return Statement(verb.upper(), "read" if reads else "write", frozenset(), is_setup=True, gives_data=reads)
    targets = _TARGET.findall(text)
    tables = [*targets, *_sources(text)]
    main = next(iter([*targets, *_sources(_outermost(text)), *tables]), "")
    name = f"{verb.upper()} {_unqualified(main)}".rstrip()
    subjects = frozenset(map(_unqualified, tables))
    if targets or verb not in _READS:
        return Statement(name, "write", subjects, gives_data=bool(re.search(r"\breturning\b", text)))
    is_setup = all(map(_CATALOG.match, tables) if tables else map(_ABOUT_THE_SERVER.match, _FUNCTION.findall(text)))
    return Statement(name, "read", subjects, is_setup)


def _sources(text: str) -> Iterator[str]:
    subqueries = _SUBQUERY.findall(text)
    for listed in _SOURCES.findall(text):
        yield from (name for source in listed.split(",") if (name := source.split()[0]) not in subqueries)


def _outermost(text: str) -> str:
    """Without what is in brackets."""
    while (shorter := _BRACKETED.sub("[]", text)) != text:
        text = shorter
    return text.replace("[]", "()")


def _unqualified(table: str) -> str:
    return table.rpartition(".")[2]


def _one_command(words: Sequence[Json]) -> Statement:
    verb, keys = str(words[0]).upper().split()[0], [str(word) for word in words[1:]]
    subjects = frozenset(() if _REDIS_ANY_KEY.fullmatch(verb) else keys if verb in _REDIS_MANY_KEYS else keys[:1])
    if _REDIS_READ.fullmatch(verb):
        return Statement(verb, "read", subjects)
    return Statement(verb, "write", subjects, verb in _REDIS_SETUP, bool(_REDIS_WRITE_THAT_READS.fullmatch(verb)))


def _together(statements: list[Statement]) -> Statement:
    real = [each for each in statements if not each.is_setup] or statements
    writes = [each for each in real if each.effect == "write"]
    subjects = [each.subjects for each in real]
    return Statement(
        (writes or real)[0].name,
        "write" if writes else "read",
        frozenset().union(*subjects) if all(subjects) else frozenset(),
        real[0].is_setup,
        any(each.gives_data for each in real if each.name),
    )
