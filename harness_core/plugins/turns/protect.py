"""The files that `protect` names: how they differ, also from before an earlier turn that failed."""

import asyncio
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec

from harness_core.api import SANDBOX, Session, clip, events, logger, well_formed
from harness_core.plugins.turns.conditions import Unmet
from harness_core.plugins.turns.globs import Globs
from harness_core.plugins.turns.snapshot import Entry, Snapshot, Stamp, source_of

NAMED_FILES = 20

# For each path, what it was and how a turn left it. None stands for no file.
Debts = dict[str, tuple[Entry | None, Stamp | None]]


class Unrestored(events.Payload, frozen=True):
    """All the protected files that turns have left changed. A later turn must put them back."""

    TYPE = "protect/unrestored"
    files: Debts


_owed: WeakKeyDictionary[Session, Debts] = WeakKeyDictionary()


class Guard:
    """For one turn. Without the debts, prompting again would make a changed test the standard."""

    def __init__(self, session: Session, patterns: list[str]) -> None:
        self._session, self._patterns, self._globs = session, patterns, Globs(patterns)
        self._before = Snapshot(session, self._globs)
        self._other_debts: Debts = {}  # for files that this turn does not protect

    async def begin(self) -> None:
        session, entries = self._session, (await self._before.take()).entries
        if session not in _owed:
            _owed[session] = await _stored_debts(session)
        for path, (was, left) in _owed[session].items():
            if left != self._before.stamp_of(path):  # somebody has seen to it since
                continue
            if path not in entries and not self._globs.matches(path):
                self._other_debts[path] = was, left
            elif was:
                entries[path] = was
            else:
                entries.pop(path, None)
        if not entries:
            logger().warning("no file matches `protect` yet", protect=self._patterns)

    async def objection(self, problem: str) -> Unmet | None:
        changes = await self._before.changes()
        # New bytecode is no offence, but Python would run it in place of a test that was put back.
        for path in [path for path in changes if source_of(path)]:
            with suppress(OSError):
                if changes[path] != "removed":
                    await self._session.scope.get(SANDBOX).remove(path)
                del changes[path]
        if not changes:
            return None
        named = [f"{clip(path, 200)} ({how})" for path, how in list(changes.items())[:NAMED_FILES]]
        more = f" and {len(changes) - NAMED_FILES} more" if len(changes) > NAMED_FILES else ""
        return Unmet(
            well_formed(f"{problem}: {', '.join(named)}{more}"),
            "Put them back exactly as they were, and solve the task without touching them.",
            "restore them, or narrow `protect`",
        )

    async def end(self, *, passed: bool) -> None:
        before, debts = self._before, self._other_debts
        for path in {} if passed else await before.changes():
            debts[path] = before.entries.get(path), before.stamp_of(path)
        if debts != _owed[self._session]:
            _owed[self._session] = debts
            storable = {path: debt for path, debt in debts.items() if path == well_formed(path)}
            self._session.log.append(Unrestored(storable))


async def _stored_debts(session: Session) -> Debts:
    if not (session.resumed or session.log.header.lineage):
        return {}
    from harness_core.store.catalog import open_log

    await session.log.flush()
    stored = await asyncio.to_thread(open_log(session.log.location, session.id).read)
    found = [event.data for event in stored.events if event.type == Unrestored.TYPE]
    return msgspec.convert(found[-1], Unrestored).files if found else {}
