"""Cuts a long answer into pages, each with the shape of the whole."""

from typing import Any

from liop_gateway import limits
from liop_gateway.quoting import quoted

_MARKS_CHARACTERS = 200  # for `page`, `pages` and `next`


def pages_of(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The longest member is shared out among the pages, and each of them repeats the others."""
    room = limits.MAX_PAGE_CHARACTERS - _MARKS_CHARACTERS
    return [content] if _size(content) <= room else _share_longest(content, room, always=True)


def _split(value: Any, room: int) -> list[Any]:
    if not isinstance(value, dict | list | tuple) or _size(value) <= room or not value:
        return [value]
    if not isinstance(value, dict):
        parts = [(None, part) for item in value for part in _split(item, room - 2)]
        return [[part for _, part in page] for page in _pack(parts, room)]
    return _share_longest(value, room) or _share_members(value, room)


def _share_longest(value: dict[str, Any], room: int, *, always: bool = False) -> list[Any]:
    """Nothing if the other members are too long to be repeated, unless they must be."""
    longest = max(value, key=lambda name: _size(value[name]))
    left = room - _size(value | {longest: 0})
    if left < room // 2 and not always:
        return []
    return [value | {longest: part} for part in _split(value[longest], max(left, room // 4))]


def _share_members(value: dict[str, Any], room: int) -> list[Any]:
    parts = [
        (name, part)
        for name, member in value.items()
        for part in _split(member, room - _size({name: 0}))
    ]
    return [dict(page) for page in _pack(parts, room)]


def _pack(parts: list[tuple[Any, Any]], room: int) -> list[list[tuple[Any, Any]]]:
    """In order. Two parts of one member never share a page, where one would replace the other."""
    pages: list[list[tuple[Any, Any]]] = []
    used = room
    for name, part in parts:
        size = _size([part] if name is None else {name: part})
        if used + size > room or (name is not None and pages[-1][-1][0] == name):
            pages.append([])
            used = 0
        pages[-1].append((name, part))
        used += size
    return pages


def _size(value: object) -> int:
    return len(quoted(value))
