"""Put the page together as one document, with a policy that lets only its own script and style run."""

import base64
import hashlib
import json
import re
from importlib import resources
from typing import Any

_STATIC = resources.files(__package__) / "static"
_STYLES = ("base.css", "layout.css", "folder.css", "timeline.css", "step.css", "answers.css")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|const|class) (\w+))", re.MULTILINE)


def render(snapshot: Any = None) -> tuple[str, str]:
    """The document and its Content-Security-Policy. With a snapshot it needs no server, and may reach none."""
    style, script = "\n".join(map(_read, _STYLES)), _script()
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ) + ("; connect-src 'self'" if snapshot is None else "")
    # Without a "<", no text can close the element or open a comment in it.
    data = json.dumps(snapshot, separators=(",", ":")).replace("<", "\\u003c")
    slots = {"policy": policy, "style": style, "script": script, "snapshot": data}
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: slots[slot[1]], _read("index.html")), policy


def _script() -> str:
    """The modules, each after those that it imports. A file opened from disk cannot load any, so they are joined."""
    joined: dict[str, str] = {}

    def join(name: str) -> None:
        source = _read(name)
        for _, needed in _IMPORT.findall(source):
            if needed not in joined:
                join(needed)
        exported = ", ".join(found for _, found in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        joined[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exported} }};\n}})();\n'

    join("main.js")
    return "\n".join(["const modules = {};", *joined.values()])


def _read(name: str) -> str:
    return (_STATIC / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
