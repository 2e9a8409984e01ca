"""The public plugin interface. A third-party plugin needs no other import of ours."""

from importlib import import_module
from typing import TYPE_CHECKING

from harness_core import tls
from harness_core.agent.model import (
    Draft,
    Model,
    ModelCall,
    ModelFacts,
    ModelMenu,
    Reply,
    ask_model,
    commit,
)
from harness_core.agent.pipeline import run_tools
from harness_core.agent.seams import (
    APPROVAL,
    ARCHIVE,
    BEFORE_RECORD,
    EXECUTE_TOOL,
    GUARDS,
    HEARTBEAT,
    HOME,
    LOOP,
    MCP_TRANSPORTS,
    MODEL,
    MODEL_MENU,
    NEXT_ATTEMPT,
    NOBODY_TO_ASK,
    POLICY,
    POST_TOOL,
    PRE_STEP,
    PRE_TOOL,
    PROMPT,
    PROMPT_GATES,
    READABLE,
    REQUEST,
    SAID,
    SANDBOX,
    SANDBOX_REPORT,
    SECRET_ENV,
    SESSION_START,
    STORE,
    STORED,
    SUBAGENT,
    TOOLS,
    TURN,
    TURN_OPTIONS,
    TURN_STOPPING,
    UNWRITABLE,
)
from harness_core.agent.session import Past, Session, SessionSpec, open_session
from harness_core.agent.subagents import Delegation, subagent_result, subagent_spec
from harness_core.agent.tool import Answer, Call, Decision, Outcome, Result, Tool, ToolError
from harness_core.agent.turn import Turn, TurnOption
from harness_core.diagnostics import debug, logger
from harness_core.errors import ErrorKind, HarnessError, as_harness_error, suggest
from harness_core.kernel import Key, Next, Observed, Plugin, Registry, Scope, Waterfall
from harness_core.log import events
from harness_core.log.events import Event, Header
from harness_core.log.messages import (
    DeltaKind,
    Finish,
    Image,
    Message,
    Opaque,
    StopReason,
    ToolCall,
    ToolSchema,
    Usage,
)
from harness_core.log.session_log import UNFINISHED, Writer
from harness_core.log.state import LogState, Node, Request
from harness_core.shaper import new_output, run_shaped, shape
from harness_core.text import (
    clip,
    harmless,
    holds_call_as_text,
    one_line,
    parse_json,
    storable,
    well_formed,
    without_code,
)
from harness_core.validation import Strict, validate
from sandbox import Policy, Sandbox

if TYPE_CHECKING:
    from harness_core.agent.past import finished_turns, inherited_mode, spec_for, spec_like
    from harness_core.images import MAX_IMAGE_BYTES, image_from, image_kind
    from harness_core.search_globs import Glob
    from harness_core.search_paths import lies_in, path_outside, program_path
    from harness_core.shaper.excerpt import shorten
    from harness_core.shaper.saved import save_text
    from sandbox import Process
else:
    _ON_FIRST_USE = {
        "harness_core.agent.past": ("finished_turns", "inherited_mode", "spec_for", "spec_like"),
        "harness_core.images": ("MAX_IMAGE_BYTES", "image_from", "image_kind"),
        "harness_core.search_globs": ("Glob",),
        "harness_core.search_paths": ("lies_in", "path_outside", "program_path"),
        "harness_core.shaper.excerpt": ("shorten",),
        "harness_core.shaper.saved": ("save_text",),
        "sandbox": ("Process",),
    }

    def __getattr__(name):
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "APPROVAL",
    "ARCHIVE",
    "BEFORE_RECORD",
    "EXECUTE_TOOL",
    "GUARDS",
    "HEARTBEAT",
    "HOME",
    "LOOP",
    "MAX_IMAGE_BYTES",
    "MCP_TRANSPORTS",
    "MODEL",
    "MODEL_MENU",
    "NEXT_ATTEMPT",
    "NOBODY_TO_ASK",
    "POLICY",
    "POST_TOOL",
    "PRE_STEP",
    "PRE_TOOL",
    "PROMPT",
    "PROMPT_GATES",
    "READABLE",
    "REQUEST",
    "SAID",
    "SANDBOX",
    "SANDBOX_REPORT",
    "SECRET_ENV",
    "SESSION_START",
    "STORE",
    "STORED",
    "SUBAGENT",
    "TOOLS",
    "TURN",
    "TURN_OPTIONS",
    "TURN_STOPPING",
    "UNFINISHED",
    "UNWRITABLE",
    "Answer",
    "Call",
    "Decision",
    "Delegation",
    "DeltaKind",
    "Draft",
    "ErrorKind",
    "Event",
    "Finish",
    "Glob",
    "HarnessError",
    "Header",
    "Image",
    "Key",
    "LogState",
    "Message",
    "Model",
    "ModelCall",
    "ModelFacts",
    "ModelMenu",
    "Next",
    "Node",
    "Observed",
    "Opaque",
    "Outcome",
    "Past",
    "Plugin",
    "Policy",
    "Process",
    "Registry",
    "Reply",
    "Request",
    "Result",
    "Sandbox",
    "Scope",
    "Session",
    "SessionSpec",
    "StopReason",
    "Strict",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolSchema",
    "Turn",
    "TurnOption",
    "Usage",
    "Waterfall",
    "Writer",
    "as_harness_error",
    "ask_model",
    "clip",
    "commit",
    "debug",
    "events",
    "finished_turns",
    "harmless",
    "holds_call_as_text",
    "image_from",
    "image_kind",
    "inherited_mode",
    "lies_in",
    "logger",
    "new_output",
    "one_line",
    "open_session",
    "parse_json",
    "path_outside",
    "program_path",
    "run_shaped",
    "run_tools",
    "save_text",
    "shape",
    "shorten",
    "spec_for",
    "spec_like",
    "storable",
    "subagent_result",
    "subagent_spec",
    "suggest",
    "tls",
    "validate",
    "well_formed",
    "without_code",
]
