"""What goes into the client and comes out of it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Protocol, Self, TypedDict, TypeVar

import msgspec

from acp_server.client.errors import ProtocolBreach, RequestRefused
from acp_server.wire.params import META_KEY
from harness_core.log.events import Denial, Event
from harness_core.log.messages import Usage

Json = dict[str, Any]
T = TypeVar("T")


class OutputModel(Protocol):
    """A pydantic model."""

    @classmethod
    def model_json_schema(cls) -> Json: ...

    @classmethod
    def model_validate_json(cls, json_data: str, /) -> Self: ...


M = TypeVar("M", bound=OutputModel)


class PromptOptions(TypedDict, total=False):
    check: str | None
    protect: Sequence[str] | None
    report_changes: bool | None
    max_steps: int | None
    max_tokens: int | None
    timeout: float | None  # in seconds


class CheckResult(msgspec.Struct, frozen=True, rename="camel"):
    exit_code: int
    output: str


class Result(msgspec.Struct, Generic[T], frozen=True, rename="camel"):
    """A turn's result. What the agent did not report is None or empty."""

    session_id: str = ""
    stop_reason: str | None = None  # None in the result of an error
    final_message: str = ""
    output: T | None = None
    check: CheckResult | None = None
    changed_files: list[str] | None = None
    steps: int | None = None
    usage: Usage | None = None
    limit: str | None = None
    denials: list[Denial] = []
    omitted: list[str] = []
    log: str | None = None
    events: list[Event] = []  # those logged since the session's last result

    @property
    def ok(self) -> bool:
        """The model finished, and all that the prompt demanded held."""
        return self.stop_reason == "end_turn"


class PermissionRequest(msgspec.Struct, frozen=True, rename="camel"):
    session_id: str = ""
    tool_call_id: str | None = None
    title: str | None = None
    kind: str | None = None
    raw_input: Any = None
    locations: list[Json] | None = None


# True allows this one call.
OnPermission = Callable[[PermissionRequest], bool | Awaitable[bool]]


def read(data: object, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise ProtocolBreach(f"the agent sent a malformed {what}: {error}") from None


def our_fields(holder: object) -> Json:
    """Other agents send no `_meta`, or one of their own."""
    meta = holder.get("_meta") if isinstance(holder, dict) else None
    fields = meta.get(META_KEY) if isinstance(meta, dict) else None
    return fields if isinstance(fields, dict) else {}


class _Error(msgspec.Struct):
    code: int
    message: str
    data: Any = None


def error_of(response: Json) -> tuple[RequestRefused, Json]:
    """The error in a response, and the fields that came with it."""
    error = read(response["error"], _Error, "error")
    data = error.data if isinstance(error.data, dict) else {}
    details = data.get("details")  # where ACP's own SDKs put the cause
    message = f"{error.message}: {details}" if isinstance(details, str) else error.message
    kind, retryable = data.get("kind"), data.get("retryable") is True
    return RequestRefused(message, kind=kind, code=error.code, retryable=retryable), data
