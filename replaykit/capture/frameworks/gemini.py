"""The functions that google-genai calls by itself."""

from typing import Any

from replaykit.capture import hooks
from replaykit.capture.frameworks import common
from replaykit.engine.run import captured_tools


def adapt(package: Any) -> None:
    is_manual = package._extra_utils.should_disable_afc

    @hooks.wrap(package, "_extra_utils.get_function_map")
    def get_function_map(original: Any, config: Any = None, *args: Any, **kwargs: Any) -> Any:
        found = original(config, *args, **kwargs)
        # With automatic calling off, the loop is the program's own. An MCP session is not callable.
        if found and not is_manual(config):
            wrapped = {name: common.wrap_plain(each, name) for name, each in found.items() if callable(each)}
            captured_tools.update(wrapped)
            found |= wrapped
        return found
