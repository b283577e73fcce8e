"""How a program's last exception counts."""

import traceback


def ending_of(error: BaseException | None) -> tuple[int, str | None]:
    """The exit status that it leads to, and what went wrong, if anything."""
    if error is None:
        return 0, None
    if isinstance(error, SystemExit):
        return (error.code or 0, None) if isinstance(error.code, int | None) else (1, str(error.code))
    message = "".join(traceback.format_exception_only(error)).strip()
    return 130 if isinstance(error, KeyboardInterrupt) else 1, message
