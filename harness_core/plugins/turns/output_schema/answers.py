"""Tells the JSON that a message gives as its answer from the JSON that it only mentions."""

import re
from collections.abc import Iterator, Set
from typing import Any

from harness_core.api import parse_json

_FENCE = re.compile(r"(?ms)^ *```+([^`\n]*)\n(.*?)^ *```+")
_OPENING = re.compile(r"""\{\s*(?:["'}/]|\w+\s*:)|\[\s*(?:[\[\]{"\d-]|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]')
_KEY = re.compile(r'"([^"\n]{1,200})"\s*:')
_AFTER_CODE = re.compile(r"(?:\w\(?|[\])]|= *)\Z", re.ASCII)
_AFTER_COLON = re.compile(r":[*`\s]*\Z")
_LINE_START, _LINE_END = re.compile(r"\n[*` \t]*\Z"), re.compile(r"[*`. \t\r]*\n")
_NEXT_SENTENCE = re.compile(r"\n|[.!?]\s")
_CONTEXT = 40  # characters that are looked at before a value


def offered(text: str, keys: Set[str]) -> list[str]:
    """What may be meant as the answer, likeliest last. `keys` are those that the schema names."""
    if parsed(text):
        return [text]
    pieces = _FENCE.split(f"\n{text}\n")
    apart: list[str] = []  # fenced, on its own lines, after a colon, or with a key of the schema
    passing: list[str] = []
    for at in range(0, len(pieces), 3):
        prose, *fence = pieces[at : at + 3]
        for start, end in _bracketed(prose):
            before, value = prose[max(start - _CONTEXT, 0) : start], prose[start:end]
            own_lines = _LINE_START.search(before) and _LINE_END.match(prose, end)
            if not _AFTER_CODE.search(before):
                marked = own_lines or _AFTER_COLON.search(before) or _has_key(value, keys)
                (apart if marked else passing).append(value)
        if fence and _holds_json(*fence):
            apart.append(fence[1])
    if apart or len(passing) != 1:
        return sorted(apart, key=lambda value: _has_key(value, keys))
    # In a longer text, a bare [] or [1] is far more often a remark than an answer.
    one_sentence = not _NEXT_SENTENCE.search(text.replace(passing[0], "_").strip())
    return passing if one_sentence or re.match(r'\[.*[,"]', passing[0], re.DOTALL) else []


def parsed(text: str) -> list[Any]:
    """The value, or nothing."""
    try:
        return [parse_json(text)]
    except ValueError:
        return []


def _has_key(value: str, keys: Set[str]) -> bool:
    return not keys.isdisjoint(_KEY.findall(value))


def _holds_json(label: str, body: str) -> bool:
    if label.strip().lower().startswith("json"):
        return True
    bracketed = _OPENING.match(body.lstrip())
    return bool(bracketed and parsed(body) if label.strip() else bracketed or parsed(body))


def _bracketed(text: str) -> Iterator[tuple[int, int]]:
    """The outermost objects and arrays, so that a part of a broken one is not taken for it."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                end = token.end()
                break
        yield opening.start(), end
