"""Every place where a plugin attaches to a session, in the order that a prompt meets them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

from harness_core.kernel import Key, Observed, Registry, Waterfall

if TYPE_CHECKING:
    from harness_core.agent.model import Model, ModelCall, ModelMenu, Reply
    from harness_core.agent.session import Past, Session
    from harness_core.agent.subagents import Delegation
    from harness_core.agent.tool import Answer, Call, Decision, Outcome, Result, Tool
    from harness_core.agent.turn import Turn, TurnOption
    from harness_core.log.events import Event, Header
    from harness_core.log.messages import Message, StopReason
    from harness_core.log.session_log import Writer
    from sandbox import Policy, Report, Sandbox


class LogStore(Protocol):
    def create(self, header: Header) -> Writer:
        """A writer for a new log. Nothing is stored before its first append."""


class Archive(Protocol):
    """Finds stored logs by id. Its methods block, and raise HarnessError."""

    def read(self, name: str) -> Past:
        """A log as it stands, even while it is being written."""

    def resume(self, name: str) -> Past:
        """A log with its one writer, which the session that opens with it closes."""


# Services of the process.
HOME: Key[str] = Key("home")
SECRET_ENV: Registry[str] = Registry("secret-env")  # variables that no child process may get
MCP_TRANSPORTS: Registry[str] = Registry("mcp-transports")  # those that a session may name
STORE: Key[LogStore] = Key("store")
ARCHIVE: Key[Archive] = Key("archive")  # needed only to resume, fork or replay a stored log
LOOP: Key[Callable[[Turn], Awaitable[StopReason]]] = Key("loop")
APPROVAL: Key[Callable[[Call[Any], str], Awaitable[Answer]]] = Key("approval")
NOBODY_TO_ASK: Key[bool] = Key("nobody-to-ask")  # true in a session where no request is granted
# Runs a task to its end. When cancelled, it stops the child before it returns.
SUBAGENT: Key[Callable[[Call[Delegation]], Awaitable[Result]]] = Key("subagent")
# The profile's policy for a given cwd.
POLICY: Key[Callable[[str], Policy]] = Key("policy")
# For a given cwd, paths that the model must not change even if they lie inside it.
UNWRITABLE: Registry[Callable[[str], Iterable[str]]] = Registry("unwritable")
# For a given cwd, paths that it may read even if they lie in a hidden folder.
READABLE: Registry[Callable[[str], Iterable[str]]] = Registry("readable")

# Awaited in load order as a session opens; each may fill `session.scope`, or raise to refuse.
SESSION_START: Registry[Callable[[Session], Awaitable[None]]] = Registry("session-start")
MODEL: Key[Model] = Key("model")
MODEL_MENU: Key[ModelMenu] = Key("model-menu")  # absent if the model cannot be switched
SANDBOX: Key[Sandbox] = Key("sandbox")
SANDBOX_REPORT: Key[Report] = Key("sandbox-report")
PROMPT: Registry[str] = Registry("prompt")  # the sections of the system prompt
TOOLS: Registry[Tool[Any]] = Registry("tools")

# A prompt may carry only those options that some plugin has declared.
TURN_OPTIONS: Registry[TurnOption[Any]] = Registry("turn-options")
TURN: Waterfall[Turn, StopReason] = Waterfall("turn")
# Awaited if the turn is about to record the workspace, so what they write is not its change.
BEFORE_RECORD: Registry[Callable[[Turn], Awaitable[None]]] = Registry("before-record")
# Each sees a message that the parent sends to a running turn. False keeps it from the model.
PROMPT_GATES: Registry[Callable[[Turn, str], Awaitable[bool]]] = Registry("prompt-gates")
# A stop reason ends the turn before the step; None goes on.
PRE_STEP: Waterfall[Turn, StopReason | None] = Waterfall("pre-step")
REQUEST: Waterfall[ModelCall, Reply] = Waterfall("request")
PRE_TOOL: Waterfall[Call[Any], Decision] = Waterfall("pre-execute")
# A guard sees the final arguments, and can only deny, by giving a reason.
GUARDS: Registry[Callable[[Call[Any]], str | None]] = Registry("guards")
EXECUTE_TOOL: Waterfall[Call[Any], Result] = Waterfall("execute")
POST_TOOL: Waterfall[Outcome, Result] = Waterfall("post-execute")
# The model wants to stop. To make it go on, `turn.tell` it why and return None.
TURN_STOPPING: Waterfall[Turn, StopReason | None] = Waterfall("turn-stopping")
# The turn is about to start over, so reset what is counted by attempt. A stop reason ends it.
NEXT_ATTEMPT: Waterfall[Turn, StopReason | None] = Waterfall("next-attempt")

STORED: Observed[tuple[Session, Event]] = Observed("stored")  # each event, once durable
SAID: Observed[Message] = Observed("said")  # each assistant text of the live turn, once durable
HEARTBEAT: Observed[tuple[int, int]] = Observed("heartbeat")  # context used, and window size
