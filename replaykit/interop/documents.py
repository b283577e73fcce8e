"""The JSON values in a file, however it was compressed, encoded or laid out."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator

from replaykit.cassette import files
from replaykit.interop.trace import Unreadable
from replaykit.providers import Json

MAX_FILE = 1 << 30
"""After it is unpacked."""

_SPACE = re.compile("[\\s\ufeff]*")


def content(path: str) -> bytes:
    try:
        with files.open_file(path) as file:
            is_packed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            data = (gzip.GzipFile(fileobj=file) if is_packed else file).read(MAX_FILE + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(f"its gzip data is damaged or cut short ({error})") from None
    if len(data) > MAX_FILE:
        raise Unreadable(f"it holds more than the limit of {MAX_FILE >> 30} GB")
    return data


def text_of(data: bytes) -> str:
    try:
        return codecs.decode(data, json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Unreadable(f"byte {error.start:,} is not {error.encoding.upper()}") from None


def values(text: str) -> Iterator[Json]:
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise Unreadable(f"its JSON breaks at line {error.lineno}, column {error.colno}: {error.msg}") from None
        yield value
