"""Small pieces of the messages that every package writes."""

import re
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """A file name must not steer the terminal, or fail to be encoded."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def counted(count: int, noun: str) -> str:
    """`1 sample`, `2 samples`, `3 classes`."""
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def listed(items: Iterable[object], most: int = 5) -> str:
    """`a, b, c and 4 more`."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def dimensions(shape: Iterable[object]) -> str:
    """`640x640x3`."""
    return "x".join(str(side) for side in shape)


def megabytes(size: float) -> str:
    """`12 MB`, `1.3 GB`."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.{0 if size >= 1e7 else 1}f} MB"


def did_you_mean(word: str, known: Sequence[str]) -> str:
    """A sentence, with a leading space, that names the nearest known words; empty if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower()[:100], known, n=3, cutoff=0.55)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""
