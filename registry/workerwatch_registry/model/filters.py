"""Choosing workers by tag and by id."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable


def tag_filter(wanted: Iterable[str]) -> Callable[[Collection[str]], bool]:
    """Match tags that hold any of the plain names and none of those written `-name`."""
    names = set(wanted)
    banned = {name[1:] for name in names if name.startswith("-")}
    plain = {name for name in names if not name.startswith("-")}
    return lambda tags: banned.isdisjoint(tags) and not (plain and plain.isdisjoint(tags))


def glob_filter(pattern: str) -> Callable[[str], object]:
    """Match a whole id against `*`, `?` and `[..]`. fnmatch's atomic groups rule out exponential time."""
    return re.compile(fnmatch.translate(pattern)).match
