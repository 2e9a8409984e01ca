"""What the client raises. Each survives pickling, so it can cross from a worker process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acp_server.client.values import Result


class ClientError(Exception):
    """The message names cause and fix. `kind` and the JSON-RPC `code` are set where known."""

    def __init__(
        self,
        message: str,
        *,
        kind: str | None = None,
        code: int | None = None,
        retryable: bool = False,
        result: Result[Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.retryable = retryable
        self.result = result  # what a turn that had begun got done


class RequestRefused(ClientError):
    """Nothing was begun: a bad option, a busy session, no model, no sandbox."""


class TurnFailed(ClientError):
    """The turn began and failed. The session stays usable."""


class TimedOut(ClientError):
    """A turn reached its `timeout`, or the agent took too long to start."""


class ProtocolBreach(ClientError):
    """The agent sent something that is not ACP."""


class AgentGone(ClientError):
    """The agent did not start, or has ended."""

    def __init__(self, message: str, *, stderr: str = "", returncode: int | None = None) -> None:
        super().__init__(f"{message}; its stderr ends:\n{stderr}" if stderr else message)
        self.stderr = stderr
        self.returncode = returncode
