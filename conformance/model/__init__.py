"""A scripted model behind a real HTTP server, for driving agents without a provider.

with ScriptedModel() as model:
    model.will(bash("echo hi"), say("It printed hi."))
    ...  # point the agent at model.url and prompt it
    assert "hi" in model.last_request.tool_results[-1]
"""

from conformance.model.replies import (
    Call,
    Reply,
    bash,
    call,
    calls,
    cut,
    fail,
    held,
    raw,
    raw_call,
    say,
    stall,
)
from conformance.model.request import Message, Request, shell
from conformance.model.server import ScriptedModel

__all__ = [
    "Call",
    "Message",
    "Reply",
    "Request",
    "ScriptedModel",
    "bash",
    "call",
    "calls",
    "cut",
    "fail",
    "held",
    "raw",
    "raw_call",
    "say",
    "shell",
    "stall",
]
