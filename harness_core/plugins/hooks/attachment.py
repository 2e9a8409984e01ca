"""Which hooks run at which seam of a session, and what their answers do there."""

from collections.abc import Iterable
from typing import Any

import msgspec

from harness_core.api import (
    APPROVAL,
    BEFORE_RECORD,
    MODEL,
    NEXT_ATTEMPT,
    POST_TOOL,
    PRE_STEP,
    PRE_TOOL,
    PROMPT_GATES,
    REQUEST,
    TURN,
    TURN_STOPPING,
    Answer,
    Call,
    Decision,
    Message,
    ModelCall,
    Next,
    Outcome,
    Reply,
    Result,
    Session,
    StopReason,
    Turn,
    clip,
    events,
)
from harness_core.plugins.hooks import payloads
from harness_core.plugins.hooks.answers import Said
from harness_core.plugins.hooks.payloads import AGENT_TYPE, Json
from harness_core.plugins.hooks.runner import Runner

SOURCE = "hooks"
MAX_STOP_BLOCKS = 8

Stop = StopReason | None


class Attachment:
    def __init__(self, session: Session, runner: Runner) -> None:
        self._session = session
        self._runner = runner
        self._dialect = runner.file.dialect
        self._ask_parent = session.scope.get(APPROVAL)
        self._started = False
        self._summarised = False  # since the last step
        self._turn_begun = 0  # its number
        self._stop_blocks = 0  # in the running attempt

    def attach(self) -> None:
        scope = self._session.scope
        scope.add(BEFORE_RECORD, self._before_record)
        scope.add(TURN, self._on_turn)
        scope.add(PROMPT_GATES, self._admits)
        scope.add(PRE_STEP, self._before_step)
        scope.add(REQUEST, self._before_request)
        scope.add(PRE_TOOL, self._before_tool)
        scope.provide(APPROVAL, self._before_asking)
        scope.add(POST_TOOL, self._after_tool)
        scope.add(TURN_STOPPING, self._on_stopping)
        scope.add(NEXT_ATTEMPT, self._before_attempt)

    def _refusal(self, said: list[Said]) -> str:
        return self._runner.halt or _joined(each.block for each in said)

    async def _before_record(self, turn: Turn) -> None:
        """What start hooks set up is not the turn's work, unless they may run a model's code."""
        if not self._session.log.latest(events.AssistantMessage):
            await self._begin(turn)

    async def _begin(self, turn: Turn) -> None:
        """Start hooks wait for the first prompt: before it there is no log, and no cancel."""
        self._turn_begun, self._runner.halt, self._stop_blocks = turn.number, None, 0
        if self._session.is_subagent:
            await self._runner.fire("SubagentStart", [AGENT_TYPE], {})
        elif not self._started:
            await self._session_start("resume" if self._session.log.state.surface else "startup")
            self._started = not self._runner.halt

    async def _on_turn(self, turn: Turn, proceed: Next[Turn, StopReason]) -> StopReason:
        if self._turn_begun != turn.number:
            await self._begin(turn)
        refusal, earlier = self._runner.halt, self._runner.notes[:]
        if not (refusal or self._session.is_subagent):
            refusal = await self._judge_prompt(turn.prompt)
        if refusal:
            self._end_with(turn, refusal)
            return "refusal"
        stop = await proceed(turn)
        if stop == "refusal":  # the model forgets this turn, and so the notes that it carried
            self._runner.notes[:0] = earlier
        return stop

    async def _admits(self, turn: Turn, text: str) -> bool:
        """A message that steers a running turn passes the same hooks as a prompt."""
        if refusal := await self._judge_prompt(text):
            turn.deny(events.Denial("hook", clip(refusal, 2_000)))
        return not refusal

    async def _judge_prompt(self, text: str) -> str:
        """Why it is refused, if it is. What the hooks had to say of it is then dropped."""
        earlier = self._runner.notes[:]
        said = await self._runner.fire("UserPromptSubmit", (), {"prompt": text})
        if refusal := self._refusal(said):
            self._runner.notes = earlier
        return refusal

    async def _session_start(self, source: str) -> None:
        model = self._session.scope.get(MODEL).name
        await self._runner.fire("SessionStart", [source], {"source": source, "model": model})

    async def _before_step(self, turn: Turn, proceed: Next[Turn, Stop]) -> Stop:
        if self._runner.halt:  # not `refusal`, which would make the model forget what its tools did
            self._end_with(turn, self._runner.halt)
            return "max_turn_requests"
        return await proceed(turn)

    async def _before_attempt(self, turn: Turn, proceed: Next[Turn, Stop]) -> Stop:
        self._stop_blocks = 0
        self._runner.notes.clear()  # they are about work that is being undone
        return await self._before_step(turn, proceed)

    def _end_with(self, turn: Turn, reason: str) -> None:
        _report(turn, reason)
        if self._runner.caller:  # else the caller would do what its subagent may not
            self._runner.caller.halt = reason

    async def _before_request(self, call: ModelCall, proceed: Next[ModelCall, Reply]) -> Reply:
        if call.start.purpose == "summary":
            self._summarised = not self._session.is_subagent
        elif call.start.purpose == "step":
            if self._summarised:
                await self._session_start("compact")
                self._summarised = False
            for note in self._runner.notes:
                self._session.log.append(events.UserMessage(Message("user", note, SOURCE)))
            self._runner.notes.clear()
        return await proceed(call)

    async def _before_tool(self, call: Call[Any], proceed: Next[Call[Any], Decision]) -> Decision:
        if self._runner.halt:
            return Decision("deny", self._runner.halt)
        inner = await proceed(call)
        if inner.verdict == "deny":
            return inner
        said, arguments = await self._judge_call(call, inner.arguments)
        if refusal := self._refusal(said):
            return Decision("deny", refusal)
        if doubt := _joined(each.ask for each in said):
            return Decision("ask", _joined([doubt, inner.reason]), arguments)
        return Decision(inner.verdict, inner.reason, arguments)

    async def _judge_call(
        self, call: Call[Any], changed: Json | None
    ) -> tuple[list[Said], Json | None]:
        """All hooks see the call as made. The last rewrite counts, and the others see that too."""
        event, names = "PreToolUse", payloads.tool_names(self._dialect, call)
        fields = payloads.tool_fields(self._dialect, call, changed or call.raw)
        hooks = self._runner.matching(event, names, fields)
        answers = {hook: await self._runner.run(event, hook, fields) for hook in hooks}
        said = list(answers.values())
        rewrites = [
            (hook, each.updated_input)
            for hook, each in answers.items()
            if each.updated_input is not None and each.updated_input != fields["tool_input"]
        ]
        if not rewrites or self._refusal(said):
            return said, changed
        rewriter, updated = rewrites[-1]
        changed = payloads.rewritten_arguments(self._dialect, call, updated)
        fields = payloads.tool_fields(self._dialect, call, changed)
        others = [hook for hook in self._runner.matching(event, names, fields) if hook != rewriter]
        return said + [await self._runner.run(event, hook, fields) for hook in others], changed

    async def _before_asking(self, call: Call[Any], purpose: str) -> Answer:
        """A hook can refuse in the parent's place, but never agree in it."""
        names = payloads.tool_names(self._dialect, call)
        fields = payloads.tool_fields(self._dialect, call, call.raw)
        said = await self._runner.fire("PermissionRequest", names, fields)
        if refusal := self._refusal(said):
            return Answer(False, refusal)
        return await self._ask_parent(call, purpose)

    async def _after_tool(self, outcome: Outcome, proceed: Next[Outcome, Result]) -> Result:
        result = await proceed(outcome)
        event, fields = payloads.outcome_fields(self._dialect, Outcome(outcome.call, result))
        said = await self._runner.fire(
            event, payloads.tool_names(self._dialect, outcome.call), fields
        )
        text = result.text
        for each in said:
            if each.updated_output is not None:
                text = payloads.response_text(each.updated_output)
        feedback = _joined(each.block for each in said)
        if feedback and self._dialect == "codex":
            text = f"{event} hook, in place of the result: {feedback}"
        elif feedback:
            self._runner.notes.append(f"{event} hook: {feedback}")
        if text == result.text:
            return result
        return msgspec.structs.replace(result, text=text, images=())

    async def _on_stopping(self, turn: Turn, proceed: Next[Turn, Stop]) -> Stop:
        await self._session.log.flush()  # a message is `final_message` once it is stored
        fields: Json = {
            "stop_hook_active": self._stop_blocks > 0,
            "last_assistant_message": turn.final_message.content if turn.final_message else "",
        }
        event, names = "Stop", []
        if self._session.is_subagent:
            event, names = "SubagentStop", [AGENT_TYPE]
            fields["agent_transcript_path"] = payloads.transcript_path(self._session)
        said = await self._runner.fire(event, names, fields)
        reason = _joined(each.block for each in said)
        # A halt with no objection asks for what is happening already.
        can_go_on = not self._runner.halt and self._stop_blocks < MAX_STOP_BLOCKS
        self._runner.halt = None
        if reason and not can_go_on:
            self._runner.notes.clear()
            _report(turn, f"a {event} hook still objects after {self._stop_blocks} tries: {reason}")
            return "max_turn_requests"
        has_more_to_say = reason or any(each.context for each in said)
        if not (has_more_to_say and can_go_on):
            return await proceed(turn)
        self._stop_blocks += 1
        if reason:
            turn.tell(SOURCE, f"{event} hook: {reason}")
        return None


def _report(turn: Turn, reason: str) -> None:
    """Tell the parent that a hook ended the turn, and why."""
    turn.limit = SOURCE
    turn.deny(events.Denial("hook", clip(reason, 2_000)))


def _joined(reasons: Iterable[str | None]) -> str:
    return "\n".join(dict.fromkeys(filter(None, reasons)))
