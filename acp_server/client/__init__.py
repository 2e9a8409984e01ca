"""Drives acp-harness, or any other ACP agent, from Python.

from acp_server.client import run

result = run("Fix the failing test", cwd="project", check="pytest -q")
print(result.stop_reason, result.final_message)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from acp_server.client.errors import (
    AgentGone,
    ClientError,
    ProtocolBreach,
    RequestRefused,
    TimedOut,
    TurnFailed,
)
from acp_server.client.start import SERVE, connect, run

if TYPE_CHECKING:
    from acp_server.client.agent import Agent
    from acp_server.client.session import Session
    from acp_server.client.values import (
        CheckResult,
        Denial,
        Event,
        OnPermission,
        PermissionRequest,
        Result,
        Usage,
    )
else:

    def __getattr__(name):
        """These need pydantic, which `start` loads late."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"Agent": "agent", "Session": "session"}.get(name, "values")
        return getattr(import_module(f"{__name__}.{module}"), name)


__all__ = [
    "SERVE",
    "Agent",
    "AgentGone",
    "CheckResult",
    "ClientError",
    "Denial",
    "Event",
    "OnPermission",
    "PermissionRequest",
    "ProtocolBreach",
    "RequestRefused",
    "Result",
    "Session",
    "TimedOut",
    "TurnFailed",
    "Usage",
    "connect",
    "run",
]
