"""The error that users are meant to read."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the file, the cause and the next step."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cut short after `most`."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
