"""What goes into the client and comes out of it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypedDict, TypeVar

import msgspec
from pydantic import BaseModel, ConfigDict, ValidationInfo, field_serializer, field_validator
from pydantic.alias_generators import to_camel

from acp_server.wire.jsonrpc import Json
from harness_core.log.events import CORE_EVENTS, Replace
from sandbox import Mode

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


class Value(BaseModel):
    """Immutable. Dumped `by_alias`, its keys are those of the wire and the log."""

    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, populate_by_name=True, defer_build=True
    )


class Event(Value):
    """An event of the log. `data` is a class of `harness_core.api.events`, or a plugin's dict."""

    seq: int
    type: str
    time: int
    data: Any
    surface_op: Any = None
    source_event_seqs: tuple[int, ...] = ()
    ignorable: bool = False

    @field_validator("data", "surface_op")
    @classmethod
    def _typed(cls, value: Any, info: ValidationInfo) -> Any:
        shape = CORE_EVENTS.get(info.data.get("type", "")) if info.field_name == "data" else Replace
        return msgspec.convert(value, shape) if shape and isinstance(value, dict) else value

    @field_serializer("data", "surface_op")
    def _plain(self, value: Any) -> Any:
        return msgspec.to_builtins(value)


class Usage(Value):
    """Input includes the cached tokens. A count that the provider did not give is None."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None

    @property
    def total(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class Denial(Value):
    by: str
    reason: str
    tool: str | None = None
    call_id: str | None = None
    inferred: bool = False  # guessed from a failed command's output


class CheckResult(Value):
    """How the prompt's `check` or `setup` command ended."""

    exit_code: int
    output: str
    blocked: str | None = None


class Result(Value, Generic[T]):
    """A turn's result. What the agent did not report is None or empty."""

    model_config = ConfigDict(extra="allow")  # such as the fields that a plugin adds

    session_id: str = ""
    stop_reason: str | None = None  # None in the result of an error
    final_message: str = ""
    output: T | None = None
    setup: CheckResult | None = None
    check: CheckResult | None = None
    changed_files: list[str] | None = None
    diff_file: str | None = None
    attempts: int | None = None
    reverted: bool = False
    not_restored: list[str] = []
    steps: int | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    model: str | None = None
    duration_ms: int | None = None
    limit: str | None = None
    denials: list[Denial] = []
    omitted: list[str] = []
    log: str | None = None
    events: list[Event] = []  # those logged since the session's last result

    @property
    def ok(self) -> bool:
        """The model finished, and all that the prompt demanded held."""
        return self.stop_reason == "end_turn"


class PermissionRequest(Value):
    session_id: str = ""
    tool_call_id: str | None = None
    title: str | None = None
    kind: str | None = None
    raw_input: Any = None
    locations: list[Json] | None = None


OnEvent = Callable[[Event], object]  # a function or a coroutine function
# True allows this one call.
OnPermission = Callable[[PermissionRequest], bool | Awaitable[bool]]


class SessionOptions(TypedDict, total=False):
    model: str | None
    reasoning_effort: str | None
    instructions: str | None
    sandbox: Mode | None
    tools: Sequence[str] | None
    functions: Sequence[Callable[..., Any]] | None
    mcp_servers: Sequence[Json] | None
    on_permission: OnPermission | None


class PromptOptions(TypedDict, total=False):
    setup: str | None
    check: str | None
    protect: Sequence[str] | None
    allow_adding: Sequence[str] | None
    report_changes: bool | None
    report_diff: bool | None
    revert_on_failure: bool | None
    attempts: int | None
    max_steps: int | None
    max_tokens: int | None
    max_cost_usd: float | None
    timeout: float | None  # in seconds
    on_event: OnEvent | None
