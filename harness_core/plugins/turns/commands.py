"""Runs the parent's own commands, `setup` and `check`."""

import msgspec

from harness_core.api import SANDBOX, HarnessError, Sandbox, Turn, clip, events, run_shaped
from harness_core.plugins.turns.conditions import Unmet
from sandbox import shell_line

KEPT_OUTPUT_BYTES = 16_000


class Ending(events.Payload, frozen=True):
    exit_code: int
    output: str
    blocked: str | None = None  # what the sandbox seems to have refused, and how to allow it

    def problem(self, name: str, command: str) -> str:
        denied = f", and it seems that the sandbox denied it {self.blocked}" if self.blocked else ""
        return f"the {name} `{clip(command, 200)}` failed with exit code {self.exit_code}{denied}"


class SetupStart(events.Payload, frozen=True):
    """The parent's setup command may have had effects from here on."""

    TYPE = "setup/start"
    command: str


class SetupEnd(Ending, frozen=True):
    """The setup command ended, with the last of its output."""

    TYPE = "setup/end"


class CheckStart(events.Payload, frozen=True):
    """The parent's check command may have had effects from here on."""

    TYPE = "check/start"
    command: str


class CheckEnd(Ending, frozen=True):
    """The check command ended, with the last of its output."""

    TYPE = "check/end"


async def run_setup(turn: Turn, command: str) -> None:
    log, sandbox = turn.session.log, turn.session.scope.get(SANDBOX)
    if log.latest(events.AssistantMessage):
        problem = "setup is refused once a model has acted: it would run the model's code online"
        raise HarnessError("invalid", f"{problem}; give it with a new session's first prompt")
    online = sandbox.derive(msgspec.structs.replace(sandbox.policy, network=True))
    log.append(SetupStart(command))
    try:
        ending, _ = await _run(turn, "setup", command, online, SetupEnd)
    finally:
        await online.aclose()
    if ending.exit_code:
        problem = ending.problem("setup", command)
        last = ending.output.strip()[-1_000:] or "(none)"
        raise HarnessError("setup_failed", f"{problem}; mend it. The end of its output: {last}")


async def run_check(turn: Turn, command: str) -> Unmet | None:
    sandbox = turn.session.scope.get(SANDBOX)
    turn.session.log.append(CheckStart(command))
    ending, output = await _run(turn, "check", command, sandbox, CheckEnd)
    if ending.exit_code == 0:
        return None
    problem = ending.problem("check", command)
    advice, shown = "Fix the cause.", f"Its output:\n{output or '(none)'}"
    fix = "read its output in the result's `check`, then prompt again or mend the command"
    if ending.blocked:
        advice = "If that is the only cause, keep your work as it is and say so. Else fix the rest."
    if sandbox.policy.mode == "read-only":
        advice = "This session is read-only, so say what is wrong and what would mend it."
        return Unmet(problem, f"{advice} {shown}", fix, retries=1)
    return Unmet(problem, f"{advice} {shown}", fix)


async def _run(
    turn: Turn, name: str, command: str, sandbox: Sandbox, kind: type[Ending]
) -> tuple[Ending, str]:
    """Logs its ending, and puts that in the result as `name`. Also returns the shaped output."""
    await turn.session.log.flush()
    turn.note_effects()
    turn.plugin_fields.pop(name, None)  # if this run is cut short, the last one's is stale
    done, shaped = await run_shaped(turn.session, shell_line(command), sandbox=sandbox)
    exit_code = 128 + (done.signal or 0) if done.exit_code is None else done.exit_code
    refusals = sandbox.refusals(shaped if exit_code else "")
    for refusal in refusals:
        reason = f"the {name} was denied {refusal.what}"
        turn.deny(events.Denial("sandbox", reason, inferred=refusal.inferred))
    blocked = refusals[0].with_option if refusals and exit_code else None
    ending = kind(exit_code, done.stdout[-KEPT_OUTPUT_BYTES:].decode(errors="replace"), blocked)
    turn.plugin_fields[name] = ending
    turn.session.log.append(ending)
    return ending, shaped
