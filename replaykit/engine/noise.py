"""Compare what a tool gave on two runs, without what differs from run to run by nature."""

import re

from replaykit.cassette.format import parse
from replaykit.providers import Json

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"
_NOISE = re.compile(
    "|".join(
        (
            # A line of `ls -l`, up to the name. An overlay gives folders other sizes and link counts.
            rf"(?<![\w-])[-dlcbps][-rwxsStT]{{9}}[.+@]? +\d+ +\S+ +\S+ +[\d.,]+\w? +{_MONTH} +\d+ +[\d:]{{4,5}}",
            r"\btotal [\d.]+\w?(?=\n[-dlcbps][-r][-w])",
            rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z| ?[+-]\d\d:?\d\d)?",
            rf"(?:\w{{3}},? +)?(?:{_MONTH} +\d\d?|\d\d? {_MONTH} \d{{4}}) {_CLOCK}",
            rf"\b{_CLOCK}",
            r"\b1[5-9]\d{8}\.\d+\b",  # Seconds since 1970.
            r"\b(?:\d+m ?)?\d+\.\d+ ?(?:s|secs?|seconds)\b",
            r"\b\d+(?:\.\d+)? ?(?:[mun\u00b5]s|milliseconds)\b",
            r"\bPT(?:\d+[HM])*\d+(?:\.\d+)?S\b",  # As ISO 8601 writes a duration.
            r"(?<=\bin )\d+ ?s\b",
            r"(?<=/)tmp\.?[\w]{8,10}\b",  # From `tempfile` and `mktemp`.
            r"(?<=/pytest-)\d+\b",
            r"(?<=\bat )0x[0-9a-f]{6,}",
            r"(?<= )[0-9a-f]{7,12}(?=\] )",  # A new commit, whose hash depends on the time.
            r"\x1b\[[\d;?]*[a-zA-Z]",
        )
    ),
    re.MULTILINE,
)
_TIMING_KEY = re.compile(r"(?:^|_)(?:elapsed|duration|took|latency|timestamp|[mc]time|runtime)(?:_|$)|_(?:ms|at)$")
_GENERATED_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{16,}")
_RULE = re.compile(r"([=_\u2500-])\1+")
"""Test runners pad a line to the terminal's width, so its length follows a duration's."""


def steady(value: Json, key: str = "") -> Json:
    """`value` without durations, times and temporary names."""
    if isinstance(value, str) and value[:1] in "{[" and isinstance(inner := parse(value), dict | list):
        value = inner
    if isinstance(value, dict):
        return {name: steady(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [steady(item, key) for item in value]
    if isinstance(value, str):
        # Sorted, because a private folder may list its files in another order than the real one.
        return "\n".join(sorted(steady_text(value).split("\n")))
    return 0 if type(value) in (int, float) and _TIMING_KEY.search(key.lower()) else value


def steady_text(text: str) -> str:
    return _RULE.sub(r"\1", _NOISE.sub("", text))


def without_ids(value: Json) -> Json:
    """As `steady`, and without UUIDs and traces' ids, which a library may make from a source that is not recorded."""
    return _without_ids(steady(value))


def _without_ids(value: Json) -> Json:
    if isinstance(value, dict):
        return {_without_ids(key): _without_ids(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_ids, value))
    return _GENERATED_ID.sub("", value) if isinstance(value, str) else value
