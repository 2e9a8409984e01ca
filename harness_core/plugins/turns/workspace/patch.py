"""Changes as a patch in git's format, which needs no git to make."""

import hashlib
import os
import re
import stat
import zlib
from base64 import b85encode
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from string import ascii_lowercase, ascii_uppercase
from typing import BinaryIO, NamedTuple

from harness_core.plugins.turns.workspace.git import Git
from harness_core.plugins.turns.workspace.record import Change, Record
from harness_core.plugins.turns.workspace.tree import Entry, Tree

MAX_PATCHED_BYTES = 512 << 20  # old and new together; `git apply` takes no patch of 1 GiB
MAX_TEXT_BYTES = 8 << 20  # a larger file is written as a binary one
CONTEXT = 3

_LINE_LENGTHS = f" {ascii_uppercase}{ascii_lowercase}".encode()  # of 1 to 52 bytes, in base 85


class Version(NamedTuple):
    mode: int  # as git writes it
    data: bytes


def write_patch(
    tree: Tree, record: Record, git: Git, changes: list[Change], copies: BinaryIO, patch: BinaryIO
) -> None:
    """Paths start at the top of the repository, where `git apply` takes them to start."""
    changes = [change for change in changes if _counts(record, change)]
    paths, repository = [change.path for change in changes], record.repositories.get("")
    algorithm = repository.object_format if repository else "sha1"
    # `git apply` converts a file before it patches it. Git can tell us how, unless the turn has
    # changed the attributes.
    same_attributes = ".gitattributes" not in map(os.path.basename, paths)
    conversions = tree.ask(git.conversions(paths)) if repository and same_attributes else {}

    def version(path: str, entry: Entry, data: bytes, *, is_new: bool) -> Version:
        # A pointer to new content is of no use without it, and LFS lets the content through.
        is_new_in_lfs = is_new and conversions.get(path) == "lfs"
        if path in conversions and stat.S_ISREG(entry.mode) and not is_new_in_lfs:
            data = tree.ask(git.converted(path, data))
        return Version(entry.git_mode, data)

    room = MAX_PATCHED_BYTES
    for change in changes:
        path, before, after = change.path, _patchable(change.before), _patchable(change.after)
        if change.after and change.after.closed:
            raise OSError(f"the folder {path} is too deep, or may not be read")
        room -= sum(entry.size for entry in (before, after) if entry)
        if room < 0:
            raise OSError(f"with {path}, the changed files pass {MAX_PATCHED_BYTES >> 20} MiB")
        old = version(path, before, _original(before, copies), is_new=False) if before else None
        new = version(path, after, _present(tree, path, after), is_new=True) if after else None
        retyped = old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode)
        for first, second in [(old, None), (None, new)] if retyped else [(old, new)]:
            if first != second:
                for piece in _difference(record.prefix + path, first, second, algorithm):
                    tree.stop_if_abandoned()
                    patch.write(piece)


def _original(entry: Entry, copies: BinaryIO) -> bytes:
    """A recorded file's bytes, or a link's target."""
    if entry.copy_at is None:
        return entry.content or b""
    copies.seek(entry.copy_at)
    return copies.read(entry.size)


def _counts(record: Record, change: Change) -> bool:
    if change.how == "mode" or record.leaves_alone(change.path):
        return False
    is_folder = bool(change.after and change.after.is_folder)
    return bool(change.before) or not record.ignores.covers(change.path, is_folder=is_folder)


def _patchable(entry: Entry | None) -> Entry | None:
    return entry if entry and (stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode)) else None


def _present(tree: Tree, path: str, entry: Entry) -> bytes:
    if stat.S_ISLNK(entry.mode):
        return tree.content(path, entry) or b""
    return b"".join(tree.chunks(path, entry.size))


def _difference(
    path: str, old: Version | None, new: Version | None, algorithm: str
) -> Iterator[bytes]:
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if old and new and old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    elif old and not new:
        yield b"deleted file mode %o\n" % old.mode
    elif new and not old:
        yield b"new file mode %o\n" % new.mode
    if old and new and old.data == new.data:
        return
    same_mode = b" %o" % old.mode if old and new and old.mode == new.mode else b""
    yield b"index %s..%s%s\n" % (_blob_id(old, algorithm), _blob_id(new, algorithm), same_mode)
    before, after = old.data if old else b"", new.data if new else b""
    if any(len(data) > MAX_TEXT_BYTES or b"\0" in data for data in (before, after)):
        yield b"GIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)  # for `git apply --reverse`
    elif before != after:
        absent = b"/dev/null"
        yield b"--- %s\n+++ %s\n" % (old_name if old else absent, new_name if new else absent)
        yield from _hunks(_marked(_lines(before), _lines(after)))


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    if re.fullmatch(rb"[!#-\[\]-~]+", name):
        return name
    return b'"%s"' % re.sub(rb"[^ !#-\[\]-~]", lambda byte: b"\\%03o" % byte[0][0], name)


def _blob_id(version: Version | None, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm)
    if version is None:
        return b"00" * digest.digest_size
    digest.update(b"blob %d\0" % len(version.data))
    digest.update(version.data)
    return digest.hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data, 1)
    for start in range(0, len(packed), 52):
        line = packed[start : start + 52]
        yield b"%c%s\n" % (_LINE_LENGTHS[len(line)], b85encode(line, pad=True))
    yield b"\n"


def _lines(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)  # a lone CR ends no line


def _hunks(marked: list[bytes]) -> Iterator[bytes]:
    """The lines that differ, with those around them."""
    spans: list[slice] = []
    for at, line in enumerate(marked):
        if not line.startswith(b" "):
            start = max(at - CONTEXT, 0)
            if spans and start <= spans[-1].stop:
                start = spans.pop().start
            spans.append(slice(start, at + 1 + CONTEXT))
    added = removed = 0  # by the hunks so far
    for span in spans:
        marks = Counter(line[:1] for line in marked[span])
        old = _extent(span.start - added, marks[b" "] + marks[b"-"])
        new = _extent(span.start - removed, marks[b" "] + marks[b"+"])
        yield b"@@ -%s +%s @@\n" % (old, new)
        for line in marked[span]:
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        added, removed = added + marks[b"+"], removed + marks[b"-"]


def _extent(start: int, count: int) -> bytes:
    return b"%d,%d" % (start + 1 if count else start, count)


def _marked(old: list[bytes], new: list[bytes], depth: int = 8) -> list[bytes]:
    """Every line, after a space, a minus or a plus.

    A patience diff, since difflib can take minutes on a lock file: both sides are cut at lines
    that occur once in each, and the pieces are compared in turn.
    """
    if old == new:
        return [b" " + line for line in old]
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    olds, news = old[head : len(old) - tail], new[head : len(new) - tail]
    marked = [b" " + line for line in old[:head]]
    if olds and news and depth and (pairs := _paired(olds, news)):
        cuts = [(0, 0), *pairs, (len(olds), len(news))]
        for (old_start, new_start), (old_stop, new_stop) in pairwise(cuts):
            marked += _marked(olds[old_start:old_stop], news[new_start:new_stop], depth - 1)
    else:
        marked += [b"-" + line for line in olds] + [b"+" + line for line in news]
    return marked + [b" " + line for line in old[len(old) - tail :]]


def _shared_start(old: list[bytes], new: list[bytes]) -> int:
    most = min(len(old), len(new))
    return next((at for at in range(most) if old[at] != new[at]), most)


def _paired(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The places of the longest run of unique lines that both sides have in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if new_counts[line] == old_counts[line] == 1}
    ends: list[tuple[int, int]] = []  # the best last pair of a run of each length
    follows: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((at, places[line]) for at, line in enumerate(old) if line in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        follows[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and (earlier := follows[run[-1]]):
        run.append(earlier)
    return run[::-1]
