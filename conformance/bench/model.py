"""The benchmark's model, a process of its own: it follows the plan in each prompt.

On stdout it names its URLs, then each slow stream that it begins. It ends when stdin does.
"""

import functools
import json
import ssl
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from conformance.bench.plans import Chore, Plan, Report, Step
from conformance.model import Reply, Request, ScriptedModel, call, calls, raw, say, shell
from conformance.model.replies import Speech
from conformance.model.streams import FORMATS

_BYTES_PER_TOKEN = 4
_CACHE_READ_PRICE, _CACHE_WRITE_PRICE = 0.1, 1.25  # as shares of the price of an input token
_PROMPT_ORDER = ("tools", "system", "instructions", "messages", "input")
# How an agent that has no such tool does the same work.
_AS_COMMAND = {
    "shell": "{command}",
    "read": "cat {file_path}",
    "edit": "sed -i s/{old_string}/{new_string}/ {file_path}",
    "grep": "rg {pattern} .",
}


class Turn:
    def __init__(self, plan: Plan) -> None:
        self.report = Report(plan.id)
        self.steps_sent = 0
        self.proof = b""
        self.replied_at = 0.0
        self.repeats = 0


class BilledTurn:
    """Runs a plan's chores, and bills each request as a provider with a prompt cache would."""

    def __init__(self, plan: Plan) -> None:
        self._report = Report(plan.id)
        self._left = msgspec.json.decode(Path(plan.chores).read_bytes(), type=list[Chore])
        self._running: Chore | None = None
        self._previous = ""

    def respond(self, request: Request) -> Reply:
        text = _prompt_text(request)
        cached = _shared_start(self._previous, text)
        price = cached * _CACHE_READ_PRICE + (len(text) - cached) * _CACHE_WRITE_PRICE
        self._report.billed_tokens += price / _BYTES_PER_TOKEN
        self._previous = text
        if self._running:
            self._judge(self._running, request.tool_results[-1] if request.tool_results else "")
        usage = (len(text) // _BYTES_PER_TOKEN, 20)
        if self._report.fault or not self._left:
            return say(msgspec.json.encode(self._report).decode(), usage=usage)
        self._running = self._left.pop(0)
        return calls(shell(request, self._running.command) or say(""), usage=usage)

    def _judge(self, chore: Chore, result: str) -> None:
        lines = [line.strip() for line in chore.output.strip().splitlines()]
        if lines[0] not in result and lines[-1] not in result:
            self._report.fault = f"`{chore.command}` did not run: {result[-500:]}"
        elif chore.key_lines:
            self._report.key_lines_seen += sum(line in result for line in chore.key_lines)
        else:
            self._report.whole_outputs += all(line in result for line in lines)


class Follower:
    """Plays plans to one agent. It searches requests as bytes: parsing would show in timings."""

    def __init__(self, most_repeats: int) -> None:
        self._most_repeats = most_repeats
        self._turns: dict[str, Turn] = {}
        self._billed: dict[str, BilledTurn] = {}
        self._first: Request | None = None
        self._audited = ""

    def respond(self, request: Request) -> Reply:
        arrived = time.perf_counter()
        plan = Plan.last_in(request.raw)
        if plan is None or _asks_for_title(request):
            return say('{"title": "A title"}')  # As JSON, or one peer asks again on every turn.
        self._first = self._first or request
        if plan.chores:
            if plan.id not in self._billed:
                self._billed[plan.id] = BilledTurn(plan)
            return self._billed[plan.id].respond(request)
        if plan.delay:
            print(json.dumps({"streaming": plan.id}), flush=True)
            return say(plan.speech, deltas=plan.words, delay=plan.delay)
        if plan.words:
            return _prepared(request.endpoint, plan.speech, plan.words)

        turn = self._turns.setdefault(plan.id, Turn(plan))
        if plan.compacts and _asks_for_summary(request):
            return say("The steps so far all ran.")
        if request.raw.rfind(turn.proof) < 0:
            self._repeat_or_fail(turn, request)
        elif turn.steps_sent:
            turn.report.step_ms.append(round((arrived - turn.replied_at) * 1000, 3))
        if plan.audit:
            self._audit(request, turn.report)
        reply = self._advance(plan, turn, request)
        turn.replied_at = time.perf_counter()
        return reply

    def _repeat_or_fail(self, turn: Turn, request: Request) -> None:
        if turn.repeats < self._most_repeats:
            turn.repeats += 1
            turn.steps_sent -= 1
        else:
            results = request.tool_results or ["no result"]
            turn.report.fault = f"step {turn.steps_sent} did not run: {results[-1][-500:]}"

    def _advance(self, plan: Plan, turn: Turn, request: Request) -> Speech:
        usage = (len(request.raw) // _BYTES_PER_TOKEN, 20)
        if turn.report.fault or turn.steps_sent == plan.rounds * len(plan.steps):
            del self._turns[plan.id]
            return say(msgspec.json.encode(turn.report).decode(), usage=usage)
        number, index = divmod(turn.steps_sent, len(plan.steps))
        step, first = plan.steps[index], number * plan.width
        numbers = range(first, first + plan.width)
        turn.steps_sent += 1
        turn.proof = step.proof.format(id=plan.id, n=numbers[-1]).encode()
        return calls(*(self._call(step, id=plan.id, n=n) for n in numbers), usage=usage)

    def _call(self, step: Step, **values: Any) -> Speech:
        """The step as a call of this agent's own tool, under its own names."""
        assert self._first
        given = {name: text.format(**values) for name, text in step.arguments.items()}
        tool = next((name for name in self._first.tools if name.lower() == step.tool), None)
        if tool is None or step.tool == "shell":
            line = _AS_COMMAND[step.tool].format(**given)
            return shell(self._first, line) or say("This agent offers no shell tool.")
        known = self._first.tools[tool]["properties"]
        if "edits" in known and "path" in known:  # pi's `edit`
            change = {"oldText": given["old_string"], "newText": given["new_string"]}
            return call(tool, path=given["file_path"], edits=[change])
        spelling = {"filepath": "path"} | {_folded(name): name for name in known}
        return call(tool, **{spelling[_folded(name)]: text for name, text in given.items()})

    def _audit(self, request: Request, report: Report) -> None:
        """Note the request's size, and how much of the one before it begins with."""
        text = _prompt_text(request)
        report.request_bytes.append(len(request.raw))
        if self._audited:
            report.repeated.append(_shared_start(self._audited, text) / len(self._audited))
        self._audited = text


def _asks_for_title(request: Request) -> bool:
    """Such a request offers no tools; Codex's does, but names a schema for the title."""
    return b'"tools":[{' not in request.raw or b'"codex_output_schema"' in request.raw


def _asks_for_summary(request: Request) -> bool:
    last = request.body["messages"][-1]
    return bool(last["role"] == "user" and "summary" in last["content"])


def _prompt_text(request: Request) -> str:
    return _content([request.body.get(part, "") for part in _PROMPT_ORDER])


def _shared_start(earlier: str, text: str) -> int:
    if text.startswith(earlier):  # the usual case, and far quicker
        return len(earlier)
    pairs = enumerate(zip(earlier, text, strict=False))
    return next((at for at, (before, now) in pairs if before != now), len(text))


def _content(value: Any) -> str:
    """What a provider's cache goes by: neither its markers, nor text as a string or a block."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("cache_control", "type")]
    return "".join(map(_content, value)) if isinstance(value, list) else str(value)


def _folded(name: str) -> str:
    return name.replace("_", "").lower()


@functools.cache
def _prepared(endpoint: str, text: str, deltas: int) -> Reply:
    stream = FORMATS[endpoint](say(text, deltas=deltas), 0)
    return raw(*stream.opening, *stream.deltas, *stream.closing)


def main(certificate: str, most_repeats: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    follower = Follower(int(most_repeats))
    with ScriptedModel() as plain, ScriptedModel(ssl=context) as secure:

        def respond(request: Request) -> Reply:
            plain.requests.clear()
            secure.requests.clear()
            return follower.respond(request)

        plain.respond = secure.respond = respond
        print(json.dumps({"http": plain.url, "https": secure.url}), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
