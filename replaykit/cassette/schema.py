"""The lines of a cassette. Fields that a reader does not know are ignored.

The lines that every step has use `default_factory`, since pydantic would make a deep copy of a plain default.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from replaykit.cassette.delta.pack import Part
from replaykit.cassette.interaction import Effect, Headers, Kind, Source


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)


class Program(Record):
    kind: Literal["script", "module", "entrypoint"]
    target: str
    """A path, a module, or `module:function`."""
    folder: str = "."
    """Where it ran, from the project's root."""
    source: str = "."
    """For an entry point, where its module was imported from, from the project's root."""


class Parent(Record):
    """The cassette that a fork was made from."""

    id: str
    path: str
    edits: list[str] = []
    fork_at: int | None = None


class Imported(Record):
    """The trace that an import was made from."""

    format: str
    file: str = ""
    name: str = ""
    """What the source calls the run, such as a trace id."""


class Header(Record):
    """The first line."""

    id: str
    created: Annotated[float, Field(ge=0, lt=2e11)]
    program: Program | None = None
    block: bool = False
    """Whether only a `record()` block of the program was recorded."""
    python: str = ""
    timezone: str | None = None
    hash_seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    personal: list[str] = []
    tags: dict[str, str] = {}
    parent: Parent | None = None
    source: Imported | None = None
    """For an import, and for its forks."""
    keeps_files: bool = False
    """Whether the project's files were kept as the run changed them."""
    workspaces: list[str] = []
    """The folders that were kept whole, from the project's root."""
    value_format: int = 1
    """The format whose codecs encoded tools' arguments. A fork has its parent's."""


class Request(Record):
    name: str
    method: str | None = ""
    url: str = ""
    headers: Headers | None = None
    binary: bool = False
    lost: str | Literal[False] = False
    request: list[Part] = Field(default_factory=list)


class Start(Request):
    """A step's intent, written before its call is made."""

    t: Literal["start"]
    n: Annotated[int, Field(ge=1)]
    kind: Kind
    effect: Effect
    api: str | None = None
    declared: bool = False
    inferred: bool = False
    asked: Request | None = None
    agent: str = "main"
    role: str | None = None
    lane: str = "0"
    parent: int | None = None
    at: str | None = None
    time: float = 0
    source_id: str | None = None
    untimed: bool = False
    """Whether it was imported from a source that does not say how long it took."""


class Error(Record):
    model_config = ConfigDict(extra="allow")
    classes: Annotated[list[str], Field(min_length=1)]
    message: str
    state: dict[str, Any]


class End(Record):
    """A step's outcome."""

    t: Literal["end"]
    n: int
    time: float = 0
    source: Source = "live"
    value: Any = None
    types: dict[str, Any] | None = None
    error: Error | None = None
    status: int | None = None
    headers: Headers = Field(default_factory=list)
    body: str = ""
    binary: bool = False
    chunks: list[Annotated[int, Field(ge=1)]] = Field(default_factory=list)
    ended: Literal["closed", "cancelled"] | None = None
    lost: str | None = None
    edited: bool = False
    awaited: bool = False
    details: dict[str, Any] | None = None
    hooked: list[str] = Field(default_factory=list)
    """Of the tools that this reply calls, those that were being captured."""


class Reads(Record):
    """What the program read from the clock, random sources, variables and standard input."""

    t: Literal["reads"]
    values: dict[str, list[float | int]] = Field(default_factory=dict)
    environment: dict[str, str | None] = Field(default_factory=dict)
    stdin: str = ""


class Aside(Record):
    """Metadata that a rerun needs and that is no step. The name is part of the format."""

    t: Literal["aside"]
    key: str
    value: Any = None


class Hook(Record):
    """A plain function that was captured as a tool."""

    t: Literal["hook"]
    function: str
    name: str


class File(Record):
    """What was at a path when the run began."""

    t: Literal["file"]
    path: str
    kind: Literal["file", "folder", "link", "absent", "unknown"]
    """`unknown` is a file whose content was not kept."""
    text: str = ""
    """A text file's content, or a link's target."""
    latin: bool = False
    """Whether the text was other than UTF-8, and is stored as Latin-1."""
    data: str = ""
    """A binary file's content: zlib, then base64."""
    mode: Annotated[int, Field(ge=0, le=0o777)] = 0o644
    modified: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """In nanoseconds since 1970."""
    reason: str | None = None
    """Why the content is unknown."""


class Tags(Record):
    t: Literal["tags"]
    tags: dict[str, str] = {}


class Uncaptured(Record):
    """Something that the run did and the cassette does not hold."""

    kind: str
    name: str
    reason: str


class Missed(Uncaptured):
    t: Literal["uncaptured"]


class Stop(Record):
    """Why a replay or fork could not go on."""

    kind: Literal["divergence", "unsafe", "held", "limit", "model", "edit", "sandbox", "simulator"]
    message: str
    step: int | None = None
    recorded: Any = None
    actual: Any = None
    name: str | None = None
    remedies: list[str] = []


class StaleRead(Record):
    """An answer that the fork's own writes, or its own question, may have outdated."""

    name: str
    request: Any = None


class Finish(Record):
    """The last line of a run that ended."""

    t: Literal["finish"]
    time: float = 0
    outcome: Literal["pass", "fail"] | None = None
    exit_status: int = 0
    error: str | None = None
    output: str = ""
    stop: Stop | None = None
    applied: list[int] = []
    """The positions of the edits that took effect."""
    stale: list[StaleRead] = []


Line = Start | End | Reads | Aside | Hook | File | Tags | Missed | Finish
LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="t")])
