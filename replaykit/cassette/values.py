"""Store Python values as plain JSON, with their types kept beside it.

Keeping the two apart lets `5.result.state=settled` edit a dataclass as it would a dict. Objects come
back without running their constructors, which may have side effects. No pickle, no imports.
"""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import ipaddress
import math
import pathlib
import sys
import types as builtin_types
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from replaykit import origins
from replaykit.cassette import classes
from replaykit.cassette.format import dumps, to_bytes, to_text
from replaykit.providers import Json

Types = dict[str, Any] | None
"""`is` names the kind of value, `class` its class, and `in` holds the types of its members."""

_MAX_DEPTH = 64
_TEXTUAL = (
    *(decimal.Decimal, fractions.Fraction, complex, uuid.UUID, pathlib.PurePath),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address),
)
_MOMENTS = (datetime.datetime, datetime.date, datetime.time)
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_RECORDS = ("langgraph.types:Send",)
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}


class Unreplayable(Exception):
    """A stored value cannot be turned back into what it was."""


def encode(value: Any, _within: tuple[int, ...] = ()) -> tuple[Json, Types]:
    cls = type(value)
    if value is None or cls in (str, bool) or (cls is int and value.bit_length() < 4096):
        return value, None
    if cls is float:
        return (value, None) if math.isfinite(value) else (repr(value), {"is": "scalar", "class": "float"})
    if len(_within) < _MAX_DEPTH and id(value) not in _within and (found := _take_apart(value)):
        plain, about = found
        if isinstance(plain, list | dict):
            plain, about["in"] = _encode_members(plain, (*_within, id(value)))
        if cls in (list, dict) and about["is"] != "pairs":
            return plain, {"is": "plain", "in": about["in"]} if about["in"] else None
        return plain, {"class": classes.name_of(cls)} | {key: item for key, item in about.items() if item}
    return f"<{cls.__qualname__}>", {"is": "opaque", "class": classes.name_of(cls)}


def opaque_classes(types: Types) -> Iterator[str]:
    if types:
        if types["is"] == "opaque":
            yield types["class"].replace(":", ".")
        for member in types.get("in", {}).values():
            yield from opaque_classes(member)


def decode(plain: Json, types: Types) -> Any:
    """Always a new object: the program may change what it is given."""
    try:
        return _decode(plain, types)
    except Unreplayable:
        raise
    except Exception as error:  # The classes are the user's, and may raise anything.
        raise Unreplayable(f"it does not fit its recorded type ({error!r})") from None


def _encode_members(plain: list[Any] | dict[str, Any], within: tuple[int, ...]) -> tuple[Json, Json]:
    items = plain.items() if isinstance(plain, dict) else enumerate(plain)
    members = {key: encode(item, within) for key, item in list(items)}
    values = {key: member[0] for key, member in members.items()}
    types = {str(key): member[1] for key, member in members.items() if member[1]}
    return values if isinstance(plain, dict) else list(values.values()), types


def _take_apart(value: Any) -> tuple[Any, dict[str, Any]] | None:
    cls = type(value)
    if isinstance(value, enum.Enum):
        return encode(value.value)[0], {"is": "enum"}
    if isinstance(value, bytes | bytearray):
        text, binary = to_text(bytes(value))
        return text, {"is": "bytes", "binary": binary}
    if isinstance(value, _MOMENTS):
        return value.isoformat(), {"is": "moment", "zone": getattr(getattr(value, "tzinfo", 0), "key", None)}
    if isinstance(value, datetime.timedelta):
        return value.total_seconds(), {"is": "duration"}
    if _is_textual(cls):
        return str(value), {"is": "text"}
    for base in (str, int, float):
        if isinstance(value, base) and cls is not base:
            return base.__str__(value) if base is str else base(value), {"is": "scalar"}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict(), {"is": "namedtuple"}
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda item: dumps(encode(item)[0])), {"is": "sequence"}
    if isinstance(value, _SEQUENCES):
        return list(value), {"is": "sequence"}
    if isinstance(value, dict):
        factory = getattr(value.default_factory, "__name__", "") if cls is collections.defaultdict else ""  # type: ignore[attr-defined]
        if all(type(key) is str for key in value):
            return dict(value), {"is": "mapping", "factory": factory}
        return [list(pair) for pair in value.items()], {"is": "pairs", "factory": factory}
    if _is_pydantic(cls):
        extra, private = value.__pydantic_extra__ or {}, value.__pydantic_private__ or {}
        about = {"is": "pydantic", "set": sorted(value.model_fields_set), "private": list(private)}
        return value.__dict__ | extra | private, about
    if _is_http_response(cls) and hasattr(value, "_content"):
        request = value._request and {"method": value.request.method, "url": str(value.request.url)}
        headers = {name: text for name, text in value.headers.items() if name != "content-encoding"}
        fields = {"status_code": value.status_code, "headers": headers, "content": value.content}
        return fields | {"request": request}, {"is": "response"}
    if _is_record(cls):
        slots = [slot for base in cls.__mro__ for slot in vars(base).get("__slots__", ()) if slot[:2] != "__"]
        state = {slot: getattr(value, slot) for slot in slots if hasattr(value, slot)}
        return state | getattr(value, "__dict__", {}), {"is": "object"}
    return None


def _decode(plain: Json, types: Types) -> Any:
    inner = (types or {}).get("in", {})
    if isinstance(plain, list):
        plain = [_decode(item, inner.get(str(index))) for index, item in enumerate(plain)]
    elif isinstance(plain, dict):
        plain = {key: _decode(item, inner.get(key)) for key, item in plain.items()}
    if not types or types["is"] == "plain":
        return plain
    name = types["class"].replace(":", ".")
    if types["is"] == "opaque":
        raise Unreplayable(f"it holds a {name}, which cannot be stored")
    cls = classes.find(types["class"]) or _stand_in(types["class"])
    if cls is None:
        raise Unreplayable(f"it holds a {name}, and the program has not imported that class")
    fits, build = _BUILDERS[types["is"]]
    if not fits(cls):
        raise Unreplayable(f"{name} is no longer the kind of class that it was")
    return build(cls, plain, types)


def _stand_in(name: str) -> type | None:
    """Python moves some classes between releases, such as pathlib's in 3.13."""
    module, _, qualname = name.partition(":")
    found = classes.find(f"{module.partition('.')[0]}:{qualname}")
    return found if module.partition(".")[0] in sys.stdlib_module_names else None


def _is_textual(cls: type) -> bool:
    return issubclass(cls, _TEXTUAL) or (cls.__module__.startswith("pydantic") and cls.__name__[-3:] == "Url")


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__") and hasattr(cls, "model_construct")


def _is_http_response(cls: type) -> bool:
    return classes.name_of(cls) in ("httpx:Response", "httpx2:Response")


def _is_record(cls: type) -> bool:
    """A class that is only its attributes. A library's own objects hold sockets, locks and the like."""
    declared = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__") or classes.name_of(cls) in _RECORDS
    users = all(origins.of_module(base.__module__) == "user" or base.__module__ in ("abc", "typing")
                for base in cls.__mro__[:-1])  # fmt: skip
    return (declared or users or cls is builtin_types.SimpleNamespace) and not hasattr(cls, "__del__")


def _moment(cls: Any, plain: str, types: Json) -> Any:
    moment = cls.fromisoformat(plain)
    if types.get("zone") and isinstance(moment, datetime.datetime):
        from zoneinfo import ZoneInfo

        return moment.astimezone(ZoneInfo(types["zone"]))
    return moment


def _sequence(cls: Any, plain: list[Any], _: Json) -> Any:
    base: Any = next(base for base in _SEQUENCES if issubclass(cls, base))
    value = base.__new__(cls, plain)
    if base not in (tuple, frozenset):
        base.__init__(value, plain)
    return value


def _mapping(cls: Any, plain: Any, types: Json) -> Any:
    value = cls.__new__(cls)
    for key, item in dict(plain).items():
        value[key] = item
    if cls is collections.defaultdict:
        value.default_factory = _FACTORIES.get(types.get("factory"))
    return value


def _pydantic(cls: Any, plain: dict[str, Any], types: Json) -> Any:
    private = {name: plain.pop(name) for name in types.get("private", ()) if name in plain}
    fields = {name: plain.pop(name) for name in cls.model_fields if name in plain}
    allows_extra = cls.model_config.get("extra") == "allow"
    value = cls.__new__(cls)
    for name, state in [
        ("__dict__", fields if allows_extra else fields | plain),
        ("__pydantic_fields_set__", set(types.get("set", ()))),
        ("__pydantic_extra__", plain if allows_extra else None),
        ("__pydantic_private__", private if cls.__private_attributes__ else None),
    ]:
        object.__setattr__(value, name, state)
    return value


def _response(cls: Any, plain: dict[str, Any], _: Json) -> Any:
    request = plain.pop("request")
    return cls(**plain, request=request and sys.modules[cls.__module__].Request(**request))


def _object(cls: Any, plain: dict[str, Any], _: Json) -> Any:
    value = cls() if cls is builtin_types.SimpleNamespace else object.__new__(cls)
    for name, item in plain.items():
        object.__setattr__(value, name, item)
    return value


def _under(*bases: type) -> Callable[[type], bool]:
    return lambda cls: issubclass(cls, bases)


# The first of each pair keeps a cassette from having any other class called.
_BUILDERS: dict[str, tuple[Callable[[type], bool], Callable[[Any, Any, Json], Any]]] = {
    "enum": (_under(enum.Enum), lambda cls, plain, _: cls(tuple(plain) if type(plain) is list else plain)),
    "bytes": (_under(bytes, bytearray), lambda cls, plain, types: cls(to_bytes(plain, "binary" in types))),
    "moment": (_under(*_MOMENTS), _moment),
    "duration": (_under(datetime.timedelta), lambda cls, plain, _: cls(seconds=plain)),
    "text": (_is_textual, lambda cls, plain, _: cls(str(plain))),
    "scalar": (_under(str, int, float), lambda cls, plain, _: cls(plain)),
    "namedtuple": (_under(tuple), lambda cls, plain, _: cls._make(plain[name] for name in cls._fields)),
    "sequence": (_under(*_SEQUENCES), _sequence),
    "mapping": (_under(dict), _mapping),
    "pairs": (_under(dict), _mapping),
    "pydantic": (_is_pydantic, _pydantic),
    "response": (_is_http_response, _response),
    "object": (_is_record, _object),
}
