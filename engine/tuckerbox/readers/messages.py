"""Pieces of a file, and the choices that it offers, as messages show them."""

from collections.abc import Sequence

from tuckerbox.errors import InvalidInput


def shown(text: object) -> str:
    """A piece of the file, short enough for a message."""
    quoted = repr(text) if isinstance(text, str) else str(text)
    return quoted if len(quoted) <= 80 else f"{quoted[:77]}..."


def listing(names: Sequence[object]) -> str:
    return ", ".join(map(shown, names[:30])) + (f" and {len(names) - 30} more" if len(names) > 30 else "")


def choose(found: Sequence[str], chosen: str | None, option: str, shapes: Sequence[object] = ()) -> str:
    """The sheet or variable that `option` names, or the only one."""
    if chosen in found or (chosen is None and len(found) == 1):
        return found[0] if chosen is None else chosen
    if not found:
        raise InvalidInput(f"the file has no {option} that holds data")
    choices = listing(
        [f"{name} {shape}" for name, shape in zip(found, shapes, strict=True)] if shapes else found
    )
    fault = "the file holds several" if chosen is None else f"there is no {shown(chosen)}"
    raise InvalidInput(f"{option}: {fault}; set `{option}` to one of {choices}".replace("'", ""))
