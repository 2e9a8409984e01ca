"""One turn's use of the record: take it, report against it, revert to it, and let it go.

The log says how far that came. A `workspace/record` with no `workspace/settled` after it is still
open, as after a crash, and the session's next turn takes it up.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import BinaryIO

import msgspec

from harness_core.api import (
    BEFORE_RECORD,
    HOME,
    LOOP,
    SANDBOX,
    HarnessError,
    Key,
    Message,
    Turn,
    as_harness_error,
    events,
    logger,
    well_formed,
)
from harness_core.plugins.turns import options
from harness_core.plugins.turns.workspace import protect
from harness_core.plugins.turns.workspace.bytecode import remove_doubtful_bytecode
from harness_core.plugins.turns.workspace.changed_files import changed_files
from harness_core.plugins.turns.workspace.git import Git
from harness_core.plugins.turns.workspace.kept import Kept
from harness_core.plugins.turns.workspace.record import Change, Record, Recorder
from harness_core.plugins.turns.workspace.tree import Tree, with_tree
from sandbox import identity, in_thread

SECONDS_FOR_DEBTS = 0.5  # after a cancel or a deadline; what takes longer is left to the next turn


class Recorded(events.Payload, frozen=True):
    """The workspace was recorded. `file` and `copies` lie in the home's `kept/`."""

    TYPE = "workspace/record"
    turn: int
    file: str
    root: str
    inode: int
    taken_at: int  # in nanoseconds
    protect: tuple[str, ...] = ()
    has_files: bool = False
    copies: str | None = None


class Settled(events.Payload, frozen=True):
    """All that rested on the last record is done, so the record is deleted."""

    TYPE = "workspace/settled"


class Changes(events.Payload, frozen=True):
    """The result's `changedFiles`, however many."""

    TYPE = "workspace/changes"
    files: list[str]


class Diff(events.Payload, frozen=True):
    """An attempt's patch was stored. The last of a turn is the result's `diffFile`."""

    TYPE = "workspace/diff"
    file: str
    attempt: int


class Revert(events.Payload, frozen=True):
    """The files are being put back. If this is cut short, the next turn finishes it."""

    TYPE = "workspace/revert"


class Reverted(events.Payload, frozen=True):
    """The files, the index and HEAD are as they were recorded."""

    TYPE = "workspace/reverted"
    not_restored: tuple[str, ...] = ()  # the result's `notRestored`
    refs: tuple[str, ...] = ()  # each branch or tag that was moved or deleted, with its commit


class Transaction:
    def __init__(self, turn: Turn) -> None:
        session = turn.session
        self._turn, self._log = turn, session.log
        self._sandbox = session.scope.get(SANDBOX)
        self._git = Git(self._sandbox)
        self._root = os.path.realpath(session.cwd)
        self._identity = identity(self._root)
        self._home = session.scope.get(HOME)
        self._kept = Kept(self._home, session.id)
        self._began_at = time.time_ns()
        self._record = self._new_record(self._began_at)
        self._recorded: Recorded | None = None
        self._debts = protect.from_event(self._log.latest(protect.Unrestored))
        self._stop_processes = self._sandbox.stop
        self.guard: protect.Guard | None = None

    async def begin(self) -> None:
        turn = self._turn
        if turn.option(options.REPORT_CHANGES):
            turn.plugin_fields["changedFiles"] = []
        await self._log.flush()  # so that the home exists
        if options.may_revert(turn):
            self._stop_processes = partial(self._sandbox.stop, await self._sandbox.running())
        with _reported("record the workspace"):
            await self._take(await self._take_up_open_record())
        # Only when the scope closes is the turn's ending known, and safe from interruption.
        turn.scope.effects.push_async_callback(self._end)
        await self._log.flush()
        if attempts := turn.option(options.ATTEMPTS):
            from harness_core.plugins.turns.workspace.attempts import run_attempts

            revert = self._revert_to_its_end
            turn.scope.provide(LOOP, lambda _: run_attempts(turn, attempts, revert))

    async def _take_up_open_record(self) -> Recorded | None:
        """Returns the record of the turn before, if that crashed here and this turn carries on."""
        turn, earlier = self._turn, self._open_record()
        if earlier is None or earlier.root != well_formed(self._root):
            return None
        if not self._log.latest(events.AssistantMessage):  # then no change is a model's
            return None
        crashed, _ = options.crashed_turn(turn) or (None, None)
        follows = earlier.turn == crashed and earlier.inode == self._inode and earlier.has_files
        if not (follows or earlier.protect):
            return None
        self._record, self._recorded = self._new_record(earlier.taken_at), earlier
        await in_thread(self._read, earlier.file)
        if follows and options.revert_was_cut_short(turn):
            await self._finish_revert(earlier)
            follows = False
        if earlier.protect:
            guard = protect.Guard(self._record, earlier.protect, ())
            self._log_debts(self._debts | await with_tree(self._root, guard.debts))
        return earlier if follows else None

    def _open_record(self) -> Recorded | None:
        for event in reversed(self._log.history):
            if event.type == Settled.TYPE:
                return None
            if event.type == Recorded.TYPE:
                return msgspec.convert(event.data, Recorded)
        return None

    async def _finish_revert(self, earlier: Recorded) -> None:
        self._log.append(msgspec.structs.replace(earlier, turn=self._turn.number))
        self._log.append(Revert())  # in case this is cut short too
        await self._revert_to_its_end()
        del self._turn.plugin_fields["reverted"]
        patch = self._turn.plugin_fields.pop("diffFile")
        logger().warning("finished a revert that a crash had cut short", undone=patch)

    async def _take(self, crashed: Recorded | None) -> None:
        turn = self._turn
        with_ignored = bool(turn.option(options.REPORT_CHANGES))
        with_copies = bool(turn.option(options.REPORT_DIFF)) or options.may_revert(turn)
        name = f"{turn.session.id}/turn-{turn.number}"
        patterns = tuple(turn.option(options.PROTECT) or ())
        if crashed and (crashed.copies or not with_copies):
            recorder, copies = None, crashed.copies
            self._record.protected.clear()
        else:
            self._record = self._new_record(time.time_ns())
            recorder = Recorder(self._record, self._git, with_ignored=with_ignored)
            copies = f"{name}.copies" if with_copies else None
            if top := self._record.top:
                excludes = await self._git.excludes("")
                await with_tree(top, lambda tree: self._record.note_outer_rules(tree, excludes))
        record = self._record
        if patterns:
            self.guard = protect.Guard(record, patterns, turn.option(options.ALLOW_ADDING) or ())

        def take(tree: Tree) -> None:
            if recorder and (with_ignored or copies):
                with self._kept.create(copies) if copies else nullcontext() as file:
                    recorder.walk(tree, file)
            if self.guard:
                self.guard.take(tree, self._debts)
            with self._kept.create(f"{name}.record") as file:
                record.write(tree, file)

        await with_tree(self._root, take)
        if patterns and not record.protected:
            logger().warning("no file matches `protect` yet", protect=patterns)
        self._recorded = Recorded(
            turn.number,
            f"{name}.record",
            well_formed(self._root),
            self._inode,
            record.taken_at,
            patterns,
            with_ignored or bool(copies),
            copies,
        )
        self._log.append(self._recorded)

    async def _end(self) -> None:
        turn = self._turn
        try:
            if identity(self._root) == self._identity:  # else these are somebody else's files
                await self._settle()
        except Exception as error:  # or the scope would only log it, and the turn would look whole
            failure = as_harness_error(error)
            ending = f". Before that, {turn.error}" if turn.error else ""
            turn.stop_reason, turn.error = None, HarnessError(failure.kind, f"{failure}{ending}")

    async def _settle(self) -> None:
        turn = self._turn
        passed = turn.stop_reason == "end_turn" and not turn.cancelled
        reverting = bool(turn.option(options.REVERT_ON_FAILURE)) and not passed
        with_patch = reverting or bool(turn.option(options.REPORT_DIFF))
        if reverting and not turn.cancelled:
            await self._revert()
        elif with_patch or turn.option(options.REPORT_CHANGES):
            with _reported("compare the workspace"):
                changes = await with_tree(self._root, self._record.changes)
            await self._report(changes, with_patch=with_patch)
        if self.guard:
            hurried = turn.cancelled or turn.limit == "timeoutSeconds"
            try:
                async with asyncio.timeout(SECONDS_FOR_DEBTS if hurried else None):
                    debts = await with_tree(self._root, partial(self.guard.debts, passed=passed))
            except OSError:  # such as that timeout
                return
            self._log_debts(debts)
        self._log.append(Settled())
        await self._log.flush()
        await in_thread(self._kept.delete_records)

    async def _report(self, changes: list[Change], *, with_patch: bool) -> None:
        turn = self._turn
        if turn.option(options.REPORT_CHANGES):
            listed = await in_thread(changed_files, self._record, changes)
            turn.plugin_fields["changedFiles"] = listed
            self._log.append(Changes(listed))
        if not with_patch:
            return
        from harness_core.plugins.turns.workspace.patch import write_patch

        name = f"{turn.session.id}/turn-{turn.number}-{self._log.next_seq}.patch"

        def write(tree: Tree) -> None:
            with self._copies() as copies, self._kept.create(name) as patch:
                write_patch(tree, self._record, self._git, changes, copies, patch)

        with _reported("store the patch, so the files stay as they are"):
            await with_tree(self._root, write)
        turn.plugin_fields["diffFile"] = path = well_formed(self._kept.path(name))
        self._log.append(Diff(path, turn.plugin_fields.get("attempts", 1)))

    async def _revert(self) -> None:
        from harness_core.plugins.turns.workspace.revert import put_back, unlocked_changes

        if identity(self._root) != self._identity:
            raise HarnessError("sandbox", f"{self._root} was replaced; open a new session")
        await self._stop_processes()
        await remove_doubtful_bytecode(self._turn.session, set())
        record = self._record
        with _reported("compare the workspace"):
            changes = await with_tree(self._root, lambda tree: unlocked_changes(tree, record))
        await self._report(changes, with_patch=True)
        self._log.append(Revert())
        await self._log.flush()
        with _reported("put all the files back"), self._copies() as copies:
            gone = await with_tree(self._root, lambda tree: put_back(tree, record, changes, copies))
        refs, after_crash = [], record.taken_at < self._began_at
        with _reported("put git's index and HEAD back"):
            for prefix, repository in record.repositories.items():
                refs += await self._git.restore(repository, after_crash=after_crash)
                gone += [f":{prefix}{path}" for path in await self._git.mend_index(prefix)]
        missed = tuple(map(well_formed, gone))
        self._log.append(Reverted(missed, tuple(ref.decode(errors="replace") for ref in refs)))
        if changes:  # a next attempt hides this with the work, but a cancel may come first
            note = "That turn failed, so all of its changes to the files were undone."
            self._log.append(events.UserMessage(Message("user", note, source="changes")))
        self._turn.plugin_fields["reverted"] = True
        if missed:
            self._turn.plugin_fields["notRestored"] = missed

    async def _revert_to_its_end(self) -> None:
        """A cancel or a deadline takes effect only afterwards."""
        reverting = asyncio.ensure_future(self._revert())
        try:
            await asyncio.shield(reverting)
        finally:  # a turn is interrupted once at most, so this wait is safe
            await reverting

    def _log_debts(self, debts: protect.Debts) -> None:
        if debts != self._debts:
            self._debts = debts
            self._log.append(protect.to_event(debts))

    @property
    def _inode(self) -> int:
        return self._identity[1] if self._identity else 0

    def _new_record(self, taken_at: int) -> Record:
        return Record(self._root, os.path.realpath(self._home), taken_at)

    def _read(self, name: str) -> None:
        with self._kept.open(name) as file:
            self._record.read(file)

    def _copies(self) -> BinaryIO:
        assert self._recorded and self._recorded.copies
        return self._kept.open(self._recorded.copies)


_TRANSACTION: Key[Transaction] = Key("transaction")


async def transaction_of(turn: Turn) -> Transaction:
    """Begun by the first to ask, so that each of the rows `changes` and `check` works alone."""
    if (transaction := turn.scope.find(_TRANSACTION)) is None:
        for prepare in turn.scope.all(BEFORE_RECORD):
            await prepare(turn)
        turn.scope.provide(_TRANSACTION, transaction := Transaction(turn))
        await transaction.begin()
    return transaction


@contextmanager
def _reported(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RecursionError, msgspec.DecodeError) as error:
        raise HarnessError("storage", f"cannot {action}: {error}") from None
