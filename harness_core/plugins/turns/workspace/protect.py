"""The files that `protect` names: how they differ, also from before an earlier turn that failed.

They are found and read here, with no help from git. Remember the files that a failed turn left
changed (its debts), or the next turn would take them as its baseline.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from urllib.parse import quote, unquote

from harness_core.api import clip, events, well_formed
from harness_core.plugins.turns.conditions import Unmet
from harness_core.plugins.turns.protect_globs import MATCHED, Globs, State
from harness_core.plugins.turns.workspace.record import Change, Digests, Record, same_content
from harness_core.plugins.turns.workspace.tree import (
    DEPENDENCIES,
    UNWATCHED,
    Entry,
    Stamp,
    Tree,
    entry_of,
    folders_above,
    source_of,
    with_tree,
)

NAMED_FILES = 20

# For each path: its shape, stamp and content before, and the stamp that the turn left it with.
# None stands for no file.
Debts = dict[str, tuple[tuple[tuple[int, int], Stamp, bytes | None] | None, Stamp | None]]


class Unrestored(events.Payload, frozen=True):
    """All the protected files that turns have left changed. A later turn must put them back."""

    TYPE = "protect/unrestored"
    files: Debts  # a path that is not UTF-8 is percent-encoded, after a slash


def to_event(debts: Debts) -> Unrestored:
    def storable(path: str) -> str:
        return path if path == well_formed(path) else f"/{quote(os.fsencode(path))}"

    return Unrestored({storable(path): debt for path, debt in debts.items()})


def from_event(event: Unrestored | None) -> Debts:
    def real(path: str) -> str:
        return unquote(path[1:], errors="surrogateescape") if path.startswith("/") else path

    return {real(path): debt for path, debt in event.files.items()} if event else {}


class Guard:
    """One turn's protected files. The methods that take a tree run in a thread."""

    def __init__(self, record: Record, protect: Sequence[str], allow_adding: Sequence[str]) -> None:
        self._record = record
        self.globs, self._addable = Globs(protect), Globs(allow_adding)
        self._unwatched = UNWATCHED - self.globs.names
        self._foreign = DEPENDENCIES - self.globs.names
        self._old_folders: set[str] = set()
        self._differing: dict[str, Stamp | None] = {}  # as last seen
        self._written_by_check: dict[str, Stamp | None] = {}
        self._other_debts: Debts = {}  # for files that this turn does not protect

    def take(self, tree: Tree, debts: Debts) -> None:
        entries, digests = self._record.protected, Digests()
        for path, entry in self._files(tree, at_start=True):
            entry.content = digests.of(tree, path, entry)
            entries[path] = entry
        for path, (was, left) in debts.items():
            if left != _stamp(tree.look(path)):  # somebody has seen to it since
                continue
            if path not in entries and not self.globs.matches(path):
                self._other_debts[path] = was, left
            elif was:
                (mode, size), (inode, ctime), content = was
                entries[path] = Entry(mode, size, inode, ctime, mtime=0, content=content)
            else:
                entries.pop(path, None)

    async def objection(
        self, *, check_follows: bool = False, checked: bool = False
    ) -> Unmet | None:
        offences = await with_tree(
            self._record.root, lambda tree: self._offences(tree, check_follows, checked)
        )
        if not offences:
            return None
        named = [f"{clip(each.path, 200)} ({each.how})" for each in offences[:NAMED_FILES]]
        more = f" and {len(offences) - NAMED_FILES} more" if len(offences) > NAMED_FILES else ""
        problem = "the check changed protected files" if checked else "protected files differ"
        return Unmet(
            well_formed(f"{problem}: {', '.join(named)}{more}"),
            "Put them back exactly as they were, and solve the task without touching them.",
            "restore them, or narrow `protect`",
        )

    def debts(self, tree: Tree, *, passed: bool = False) -> Debts:
        debts = dict(self._other_debts)
        for change in [] if passed else self._changes(tree, trusting_stamps=True):
            if not self._is_by_product(change):
                before = change.before
                was = (before.shape, before.stamp, before.content) if before else None
                debts[change.path] = was, _stamp(change.after)
        return debts

    def _offences(self, tree: Tree, check_follows: bool, checked: bool) -> list[Change]:
        # A write through a memory map need not move a stamp, so every file is read again.
        changes = self._changes(tree, trusting_stamps=False)
        earlier = self._differing
        self._differing = {change.path: _stamp(change.after) for change in changes}
        for path, stamp in self._differing.items() if checked else ():
            if (path, stamp) not in earlier.items() and self._is_in_output(path):
                self._written_by_check[path] = stamp
        return [change for change in changes if not self._is_excused(change, check_follows)]

    def _is_excused(self, change: Change, check_follows: bool) -> bool:
        if change.how == "added" and self._addable.matches(change.path):
            return True
        # A report that the model's own test run rewrote will pass if the check rewrites it too.
        return self._is_by_product(change) or (check_follows and self._is_report(change.path))

    def _is_by_product(self, change: Change) -> bool:
        if (change.path, _stamp(change.after)) in self._written_by_check.items():
            return True
        return change.how == "added" and self._is_report(change.path)

    def _open_folders(self, path: str) -> list[str]:
        """The folders above `path` that no glob covers or names."""
        above = (each for each in folders_above(path) if not self.globs.matches(each))
        return [each for each in above if os.path.basename(each) not in self.globs.names]

    def _is_ignored(self, folder: str) -> bool:
        return self._record.ignores.names(folder, is_folder=True)

    def _is_in_output(self, path: str) -> bool:
        """Whether a glob found it only by reaching into a folder that is new or ignored."""
        folders = self._open_folders(path) if self.globs.matches(path) else []
        return any(each not in self._old_folders or self._is_ignored(each) for each in folders)

    def _is_report(self, path: str) -> bool:
        """Such as coverage/tests/a.html, where coverage/ is ignored and `tests` is protected."""
        by_its_folder = self.globs.matches(os.path.dirname(path))
        return by_its_folder and any(map(self._is_ignored, self._open_folders(path)))

    def _changes(self, tree: Tree, *, trusting_stamps: bool) -> list[Change]:
        entries = self._record.protected
        found, unseen = {}, entries.copy()
        for path, now in self._files(tree, at_start=False):
            unseen.pop(path, None)
            if (before := entries.get(path)) is None:
                found[path] = Change(path, "added", None, now)
            elif trusting_stamps and self._record.is_untouched(before, now):
                continue
            elif not same_content(tree, path, before, now):
                found[path] = Change(path, "changed", before, now)
        for path, before in unseen.items():
            found[path] = Change(path, "removed", before, tree.look(path))
        return [found[path] for path in sorted(found)]

    def _files(self, tree: Tree, *, at_start: bool) -> Iterator[tuple[str, Entry]]:
        """What the globs match, also by way of links that stay inside the workspace."""
        # A folder, where the globs stand in it, and the one name to look at (or "" for all).
        pending: list[tuple[str, State, str]] = [("", self.globs.start, "")]
        seen = set()
        while pending:
            if (visit := pending.pop()) in seen:
                continue
            seen.add(visit)
            prefix, state, only = visit
            if only and not tree.look(prefix + only):
                continue
            names = [only] if only else tree.names(prefix)
            if at_start:
                self._old_folders.add(prefix[:-1])
                self._record.note_rules(tree, prefix, names)
            states = {name: state if only else self.globs.enter(state, name) for name in names}
            wanted = [name for name in names if states[name]]
            for name, status in tree.statuses(prefix, wanted).items():
                path, entry = prefix + name, entry_of(status)
                if self._visit(tree, path, entry, states[name], pending):
                    yield path, entry

    def _visit(
        self,
        tree: Tree,
        path: str,
        entry: Entry,
        state: State,
        pending: list[tuple[str, State, str]],
    ) -> bool:
        """Queue what lies behind `path`, and say whether it is protected itself."""
        if stat.S_ISREG(entry.mode):  # bytecode is no offence: the check removes it first
            return state is MATCHED and not source_of(path)
        name, root = os.path.basename(path), self._record.root
        if entry.is_folder:
            foreign = name in self._foreign and state is not MATCHED
            if foreign or name in self._unwatched or path == self._record.home:
                return False
            if not tree.can_enter(path, entry):  # it may hold matches
                return True
            pending.append((f"{path}/", state, ""))
            return False
        if stat.S_ISLNK(entry.mode) and name not in self._foreign:
            target = os.path.realpath(os.path.join(root, path))
            if f"{target}/".startswith(f"{root}/"):
                above, slash, last = target[len(root) + 1 :].rpartition("/")
                pending.append((above + slash, state, last))
            elif os.path.isdir(target):  # it may hold matches, and we do not look outside
                return True
        return state is MATCHED


def _stamp(entry: Entry | None) -> Stamp | None:
    return entry.stamp if entry else None
