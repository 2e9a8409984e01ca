"""The parent's side of a run. Each public method is a step that a transcript can name.

A step takes plain data and does whatever makes sense when it comes, so any list of steps can be
replayed, and any part of one.
"""

import contextlib
import itertools
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from conformance.driver import AgentGone, AgentProcess, Frame, RequestId, encode
from conformance.model import ScriptedModel
from conformance.suite.inputs import ALWAYS_OPTIONS, ANSWERS, CONFIG_FILES, METAS, NOTICES, REQUESTS
from conformance.suite.judge import Judge
from conformance.suite.properties import Property, Tally
from conformance.suite.script import Session, Turn, reply_to
from conformance.suite.stored_log import judge_logs
from conformance.suite.subjects import Subject

POLL_SECONDS = 0.001
EXIT_SECONDS = 3
SAFE_BACKLOG = 30_000  # bytes that fit in stdin's pipe even if the agent has stopped reading it
ACTIONS = {"prompt", "advance", "settle", "answer", "cancel", "close"}
ACTIONS |= {"request", "notify", "garble", "stop_reading"}


class Step(NamedTuple):
    action: str
    arguments: dict[str, Any]


class Stuck(Exception):
    """The run cannot go on. The reason is in the tally."""


class Parent:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.tally, self.steps = subject, Tally(), list[Step]()
        self.judge = Judge(self.tally, strict=subject.strict)
        self.over = False
        self._resources = contextlib.ExitStack()
        self._slots: dict[int, Session] = {}
        self._ids = itertools.count()
        self._lines_read = self._requests_read = 0
        self._backlog: int | None = None  # bytes sent since reading was paused
        self._ending = "eof"

    def take(self, step: Step) -> None:
        if self.over:
            return
        self.steps.append(step)
        with self._unless_stuck():
            getattr(self, step.action)(**step.arguments)
            self._observe()

    def finish(self) -> None:
        """End the agent as `start` said, judge what it left, and clean up."""
        with self._resources:
            if self.steps and not self.over:
                with self._unless_stuck():
                    self._stop()

    def start(self, options: list[str], ending: str) -> None:
        """Start the agent with these further options. The run will end by `ending`."""
        enter = self._resources.enter_context
        folder = tempfile.TemporaryDirectory(prefix="conform-", dir=self.subject.scratch)
        self._root = Path(enter(folder)).resolve()
        self._resources.callback(self._kill_leftovers)
        self._home, self._ending = self._root / "home", ending
        self._home.mkdir()
        self._model = enter(ScriptedModel())
        self._model.respond = lambda request: reply_to(request, self.judge.turns)
        argv, env = self.subject.launch(self._model.url, self._home)
        if self.subject.strict:
            (self._root / "config").mkdir()
            for name, content in CONFIG_FILES.items():
                (self._root / "config" / name).write_text(content)
            argv += [option.format(root=self._root) for option in ALWAYS_OPTIONS + options]
        self._agent = enter(AgentProcess(argv, env, self._root))
        hello = self._call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
        offered = (hello.get("agentCapabilities") or {}).get("sessionCapabilities") or {}
        self._can_close = offered.get("close") is not None

    def prompt(
        self, slot: int, script: list[str], text: str, meta: str | None = None, when: str = "idle"
    ) -> None:
        """Prompt a session when it is `idle`, or `now`, or with a cancel in the same write."""
        session = self._slots.get(slot) or self._open(slot)
        if when != "now":
            self.settle(slot)
        turn = Turn(len(self.judge.turns), session, script, text, meta, next(self._ids))
        turn.may_be_busy = any(not earlier.cancel_sent for earlier in session.in_flight)
        self.judge.turns.append(turn)
        session.turns.append(turn)
        blocks = [{"type": "text", "text": f"Reply OK. turn#{turn.number} ({text})"}]
        params: Frame = {"sessionId": session.id, "prompt": blocks}
        if meta:
            params["_meta"] = {"acp-harness": METAS[meta].fields}
        self.judge.pending[repr(turn.request_id)] = "session/prompt"
        data = encode(id=turn.request_id, method="session/prompt", params=params)
        if when == "with cancel":
            turn.cancel_sent = turn.must_cancel = True
            data += encode(method="session/cancel", params={"sessionId": session.id})
        self._send(data)

    def advance(self, slot: int) -> None:
        """Wait until the session's turn has ended or needs the parent."""
        if turn := self._turn(slot):
            final = self._doomed(turn)
            self._await(
                lambda: turn.outcome or (not final and (turn.stuck or turn.question)),
                Property.CANCEL if final else Property.RESPONSES,
                f"the {'cancelled ' * final}prompt {turn.request_id} got no response",
            )

    def settle(self, slot: int) -> None:
        """See the session's turns to their end, granting and cancelling as they need."""
        while turn := self._turn(slot):
            self.advance(slot)
            if turn.outcome is None and turn.question:
                self._answer(turn, "allow" if turn.served else "reject")
            elif turn.outcome is None:
                self.cancel(slot)

    def answer(self, slot: int, answers: list[str]) -> None:
        """Answer the next permission request; or the last, if its turn ended without an answer."""
        self.advance(slot)
        turns = self._slots[slot].turns if slot in self._slots else []
        if turn := next((turn for turn in reversed(turns) if turn.question), None):
            self._answer(turn, *(answers if turn.served else ["reject"]))

    def cancel(self, slot: int, how: str = "session/cancel") -> None:
        if not (session := self._slots.get(slot)):
            return
        turns = session.in_flight
        if how == "$/cancel_request" and len(turns) == 1:
            self._send(encode(method=how, params={"requestId": turns[0].request_id}))
        else:
            self._send(encode(method="session/cancel", params={"sessionId": session.id}))
        self._note_cancel(turns)

    def close(self, slot: int) -> None:
        if not (self._can_close and (session := self._slots.get(slot))):
            return
        if not self.subject.strict:
            self.settle(slot)
        self._note_cancel(session.in_flight)
        self._call("session/close", {"sessionId": session.id})
        self.settle(slot)
        del self._slots[slot]
        if self.subject.strict:
            self._expect_no_process(session.cwd, "its session was closed")

    def request(self, name: str, id_style: str, split: int) -> None:
        number = next(self._ids)
        styles: dict[str, RequestId] = {"text": str(number), "huge": 2**53 + 1 + 2 * number}
        request_id, probe = styles.get(id_style, number), REQUESTS[name]
        self.judge.pending[repr(request_id)] = name
        self._send(encode(id=request_id, method=probe.method, params=probe.params), split)

    def notify(self, name: str, split: int) -> None:
        self._send(encode(**NOTICES[name]), split)

    def garble(self, latin1: str, split: int) -> None:
        """Send these bytes and a newline. No line of them is a request."""
        for line in latin1.split("\n"):
            self.judge.errors_allowed += 1
            self.judge.errors_owed += self.subject.strict and any("!" <= c <= "~" for c in line)
        self._send(latin1.encode("latin-1") + b"\n", split)

    def stop_reading(self) -> None:
        """Leave stdout unread until a step has to wait for something."""
        self._agent.pause_reading()
        self._backlog = self._backlog or 0

    @contextlib.contextmanager
    def _unless_stuck(self) -> Iterator[None]:
        self.over = True  # also after Ctrl-C
        try:
            yield
            self.over = False
        except (AgentGone, TimeoutError) as error:
            self._observe()
            self.tally.expect(Property.RESPONSES, False, "the agent stopped serving", str(error))
        except Stuck:
            pass

    def _stop(self) -> None:
        strict, judge = self.subject.strict, self.judge
        if not strict:  # ACP does not say what becomes of a turn that is cut off
            for slot in self._slots:
                self.advance(slot)
        self._await(
            lambda: set(judge.pending.values()) <= {"session/prompt"} and not judge.errors_owed,
            Property.RESPONSES,
            "a request or a malformed line got no response",
        )
        if strict:  # once this is answered, all that went before has been read
            self._call("conformance/barrier", {})
        for session in self._slots.values():
            for turn in session.in_flight:
                turn.cancel_sent = True
        if self._ending == "eof":
            self._agent.close_stdin()
        else:
            self._agent.signal(signal.Signals[self._ending])
        self._await_exit()
        self._observe()
        if strict and self._ending != "SIGKILL":
            self.tally.expect(Property.RESPONSES, not judge.pending, "unanswered", judge.pending)
        self._expect_no_process(self._root, f"the agent ended by {self._ending}")
        for session in judge.sessions.values():
            judge.ledger(session)
        if strict:
            killed = self._ending == "SIGKILL"
            judge_logs(self.tally, self._home, self._model.requests, judge.sessions, killed)

    def _await_exit(self) -> None:
        with contextlib.suppress(TimeoutError):
            self._agent.wait_exit(self.subject.patience if self.subject.strict else EXIT_SECONDS)
            return
        if not self.subject.strict:  # ACP does not oblige an agent to leave at end of input
            self._agent.signal(signal.SIGTERM)
            self._ending = "eof and SIGTERM"

    def _open(self, slot: int) -> Session:
        name = f"session-{len(self.judge.sessions)}"
        session = Session(self._root / name, self._root / f"{name}.ledger")
        session.cwd.mkdir()
        opened = self._call("session/new", {"cwd": str(session.cwd), "mcpServers": []})
        is_open = isinstance(opened.get("sessionId"), str)
        if self.subject.strict:
            self.tally.expect(Property.RESPONSES, is_open, "no session", self.judge.errors[-1:])
        if not is_open:
            raise Stuck
        session.id = opened["sessionId"]
        self._slots[slot] = self.judge.sessions[session.id] = session
        return session

    def _turn(self, slot: int) -> Turn | None:
        return next(iter(self._slots[slot].in_flight), None) if slot in self._slots else None

    def _doomed(self, turn: Turn) -> bool:
        """Whether a cancel surely reached it. ACP lets one go astray right behind its prompt."""
        return turn.must_cancel or (turn.cancel_sent and self.subject.strict)

    def _note_cancel(self, turns: list[Turn]) -> None:
        for turn in turns:
            turn.must_cancel |= turn.meta != "timeout" and bool(turn.stuck or turn.question)
            turn.cancel_sent = True
            if turn.question and not self.subject.strict:  # as ACP demands of a client
                self._answer(turn, "cancelled")

    def _answer(self, turn: Turn, first: str, *more: str) -> None:
        assert turn.question
        question, turn.question = turn.question, None
        granted = first == "allow" and not self._doomed(turn) and turn.outcome is None
        turn.grants += granted
        turn.session.grants += granted
        self._send(b"".join(_answer_to(question, name) for name in (first, *more)))

    def _call(self, method: str, params: Frame) -> Frame:
        request_id = next(self._ids)
        key = repr(request_id)
        self.judge.pending[key] = method
        self._send(encode(id=request_id, method=method, params=params))
        answered = self.judge.responses
        self._await(lambda: key in answered, Property.RESPONSES, f"{method} got no response")
        result = answered[key].get("result")
        return result if isinstance(result, dict) else {}

    def _send(self, data: bytes, split: int = 0) -> None:
        if self._backlog is not None:
            self._backlog += len(data)
            if self._backlog > SAFE_BACKLOG:
                self._resume_reading()
        if split := split % len(data):
            self._agent.send_raw(data[:split], self.subject.patience)
            time.sleep(POLL_SECONDS / 4)
        self._agent.send_raw(data[split:], self.subject.patience)

    def _resume_reading(self) -> None:
        self._agent.resume_reading()
        self._backlog = None

    def _await(self, condition: Callable[[], object], held: Property, problem: str) -> None:
        self._resume_reading()
        deadline = time.monotonic() + self.subject.patience
        while not condition():
            ended = self._agent.ended
            self._observe()
            if condition():
                return
            if ended or time.monotonic() > deadline:
                blamed, why = (
                    (Property.RESPONSES, "the agent quit") if ended else (held, "timed out")
                )
                context = self.judge.pending, self._agent.stderr_text[-300:]
                self.tally.expect(blamed, False, f"{problem} ({why})", *context)
                raise Stuck
            time.sleep(POLL_SECONDS)

    def _observe(self) -> None:
        for line in self._agent.lines[self._lines_read :]:
            self._lines_read += 1
            self.judge.read(line)
        for request in self._model.requests[self._requests_read :]:
            self._requests_read += 1
            self.judge.model_request(request)
        while self.judge.routine_questions and not self._agent.ended:
            with contextlib.suppress(AgentGone):
                self._send(_answer_to(self.judge.routine_questions.pop(), "allow"))

    def _expect_no_process(self, folder: Path, after: str) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        while (left := _processes_in(folder)) and time.monotonic() < deadline:
            time.sleep(10 * POLL_SECONDS)
        commands = [process.info["cmdline"] for process in left]
        self.tally.expect(Property.PROCESSES, not left, f"running after {after}", commands)

    def _kill_leftovers(self) -> None:
        for process in _processes_in(self._root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _answer_to(question: Frame, name: str) -> bytes:
    answer = ANSWERS[name]
    if isinstance(answer, str):
        options = {option["kind"]: option["optionId"] for option in question["params"]["options"]}
        selected = {"outcome": "selected", "optionId": options.get(answer, "")}
        answer = {"result": {"outcome": selected}}
    return encode(id=question["id"], **answer)


def _processes_in(folder: Path) -> list[psutil.Process]:
    """Orphans lose their ancestry, but all that the agent starts works in the run's own folder."""
    everyone = psutil.process_iter(["cwd", "cmdline"])
    return [each for each in everyone if Path(each.info["cwd"] or "/").is_relative_to(folder)]
