"""Runs one session's hooks in their own keeper, and logs each run."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Collection
from functools import cache, partial

from harness_core.api import SANDBOX, Session, clip, events, logger, well_formed
from harness_core.plugins.hooks.answers import MAX_TEXT_CHARACTERS, Said, interpret, no_answer
from harness_core.plugins.hooks.file import GATES, Hook
from harness_core.plugins.hooks.matching import rule_applies
from harness_core.plugins.hooks.payloads import Json, common_fields
from harness_core.plugins.hooks.protection import Protection, Seal, is_plain_python
from harness_core.plugins.hooks.transcript import write_transcript
from sandbox import Completed, shell_line

MAX_OUTPUT_BYTES = 8 << 20


class HookLoaded(events.Payload, frozen=True):
    """The hooks file in force, and the parts of it that have no effect here."""

    TYPE = "hook/loaded"
    file: str
    dialect: str
    skipped: tuple[str, ...] = ()


class HookInvoked(events.Payload, frozen=True):
    """A hook is about to run."""

    TYPE = "hook/invoked"
    event: str
    command: str
    call_id: str | None = None


class HookResult(events.Payload, frozen=True):
    """How the run that the event `invoked_seq` announced has ended."""

    TYPE = "hook/result"
    invoked_seq: int
    event: str
    outcome: str  # halt, block, ask, failed, cancelled or pass
    milliseconds: int
    reason: str | None = None
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""


class Runner:
    """`caller` is the runner of the session whose subagent this one is."""

    def __init__(self, session: Session, protection: Protection, caller: Runner | None) -> None:
        self.protection, self.caller = protection, caller
        self.file = file = protection.file
        self.notes: list[str] = []  # context that the model has yet to be told
        self.halt: str | None = None  # why the running turn is to end before its next step or call
        self._session = session
        self._top: Session = caller._top if caller else session
        self._seal: Seal = caller._seal if caller else Seal(session, protection)
        self._background: set[asyncio.Task[None]] = set()
        self._is_plain_python = cache(partial(is_plain_python, file, cwd=session.cwd))
        sandbox = session.scope.get(SANDBOX)
        self._sandbox = sandbox.derive(protection.policy_for_hooks(sandbox.policy))
        session.scope.effects.push_async_callback(self._stop_background)
        session.log.append(HookLoaded(well_formed(file.path), file.dialect, file.skipped))
        if not (caller or file.all_hooks()):
            logger().warning("this file has no hooks to run", file=file.path)
        if file.skipped and not caller:
            logger().warning("these have no effect here", file=file.path, skipped=file.skipped)

    async def fire(self, event: str, names: Collection[str], fields: Json) -> list[Said]:
        return [await self.run(event, hook, fields) for hook in self.matching(event, names, fields)]

    def matching(self, event: str, names: Collection[str], fields: Json) -> list[Hook]:
        """In the file's order, and each only once."""
        tool_input = fields.get("tool_input")
        found = (
            hook
            for matcher, hook in self.file.hooks.get(event, ())
            if matcher.matches(names)
            and (not hook.rule or tool_input is None or rule_applies(hook.rule, names, tool_input))
        )
        return list(dict.fromkeys(found))

    async def run(self, event: str, hook: Hook, fields: Json) -> Said:
        self._seal.check()
        if hook.is_async or hook.async_rewake:
            task = asyncio.create_task(self._run_aside(event, hook, fields))
            self._background.add(task)
            task.add_done_callback(self._background.discard)
            return Said()
        said = await self._run_logged(event, hook, fields)
        self._seal.check()  # a background job may have swapped the script since the first check
        self.halt = self.halt or said.halt
        if said.context and (note := f"{event} hook: {said.context}") not in self.notes:
            self.notes.append(note)
        return said

    async def _run_aside(self, event: str, hook: Hook, fields: Json) -> None:
        said = await self._run_logged(event, hook, fields)
        self.notes += filter(None, [said.context, said.block if hook.async_rewake else None])

    async def _stop_background(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def _run_logged(self, event: str, hook: Hook, fields: Json) -> Said:
        log = self._session.log
        seq, started = log.next_seq, time.monotonic()
        log.append(HookInvoked(event, hook.text, fields.get("tool_use_id")))
        done, said = Completed(b"", b"", None, None), None
        try:
            await log.flush()
            try:
                done = await self._execute(hook, {"hook_event_name": event} | fields)
                said = interpret(event, done)
            except OSError as error:
                said = no_answer(f"it could not start: {error.strerror}")
            if said.failure:
                said = self._never_silent(event, hook, said)
            return said
        finally:
            outcome, reason = _outcome(said)
            milliseconds = round(1000 * (time.monotonic() - started))
            output = _excerpt(done.stdout), _excerpt(done.stderr)
            log.append(
                HookResult(seq, event, outcome, milliseconds, reason, done.exit_code, *output)
            )

    async def _execute(self, hook: Hook, fields: Json) -> Completed:
        file, cwd = self.file, self._session.cwd
        argv = shell_line(hook.command)
        if hook.args is not None:
            argv = [file.expand(word, cwd) for word in (hook.command, *hook.args)]
        env = file.variables(cwd) | {"PYTHONDONTWRITEBYTECODE": "1"}
        if fields["hook_event_name"] in GATES and self._is_plain_python(hook):
            env["PYTHONSAFEPATH"] = "1"
        if file.dialect == "claude":
            await write_transcript(self._session)
        payload = common_fields(file.dialect, self._session, self._top) | fields
        # Compact and unescaped, as both agents send it: many hooks grep it.
        line = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
        return await self._sandbox.run(
            argv,
            stdin=well_formed(f"{line}\n" if file.dialect == "claude" else line).encode(),
            env=env,
            timeout=hook.timeout,
            keep=MAX_OUTPUT_BYTES,
        )

    def _never_silent(self, event: str, hook: Hook, said: Said) -> Said:
        """A gate that gave no verdict blocks. The parent is told of any other such hook."""
        reason = f"the {event} hook `{clip(hook.command, 200)}` failed: {said.failure}"
        logger().warning("a hook failed", cause=reason)
        if hook.on_failure == "block" or (event in GATES and said.undecided):
            return Said(block=reason)
        turn, denial = self._session.turn, events.Denial("hook", clip(reason, 2_000))
        if said.undecided and turn and denial not in turn.denials:
            turn.deny(denial)
        return said


def _outcome(said: Said | None) -> tuple[str, str | None]:
    if said is None:
        return "cancelled", None
    reasons = {"halt": said.halt, "block": said.block, "ask": said.ask, "failed": said.failure}
    return next(((name, reason) for name, reason in reasons.items() if reason), ("pass", None))


def _excerpt(output: bytes) -> str:
    return clip(output.decode(errors="replace"), MAX_TEXT_CHARACTERS)
