"""The public plugin interface. A third-party plugin needs no other import of ours.

`name as name` tells a type checker that the name is passed on.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from harness_core import tls as tls
from harness_core.agent.model import (
    Draft as Draft,
    Model as Model,
    ModelCall as ModelCall,
    ModelFacts as ModelFacts,
    ModelMenu as ModelMenu,
    Reply as Reply,
    ask_model as ask_model,
    commit as commit,
)
from harness_core.agent.pipeline import run_tools as run_tools
from harness_core.agent.seams import (
    APPROVAL as APPROVAL,
    ARCHIVE as ARCHIVE,
    BEFORE_RECORD as BEFORE_RECORD,
    EXECUTE_TOOL as EXECUTE_TOOL,
    GUARDS as GUARDS,
    HEARTBEAT as HEARTBEAT,
    HOME as HOME,
    LOOP as LOOP,
    MCP_TRANSPORTS as MCP_TRANSPORTS,
    MODEL as MODEL,
    MODEL_MENU as MODEL_MENU,
    NEXT_ATTEMPT as NEXT_ATTEMPT,
    NOBODY_TO_ASK as NOBODY_TO_ASK,
    POLICY as POLICY,
    POST_TOOL as POST_TOOL,
    PRE_STEP as PRE_STEP,
    PRE_TOOL as PRE_TOOL,
    PROMPT as PROMPT,
    PROMPT_GATES as PROMPT_GATES,
    READABLE as READABLE,
    REQUEST as REQUEST,
    SAID as SAID,
    SANDBOX as SANDBOX,
    SANDBOX_REPORT as SANDBOX_REPORT,
    SECRET_ENV as SECRET_ENV,
    SESSION_START as SESSION_START,
    STORE as STORE,
    STORED as STORED,
    SUBAGENT as SUBAGENT,
    TOOLS as TOOLS,
    TURN as TURN,
    TURN_OPTIONS as TURN_OPTIONS,
    TURN_STOPPING as TURN_STOPPING,
    UNWRITABLE as UNWRITABLE,
)
from harness_core.agent.session import (
    Past as Past,
    Session as Session,
    SessionSpec as SessionSpec,
    open_session as open_session,
)
from harness_core.agent.subagents import (
    Delegation as Delegation,
    subagent_result as subagent_result,
    subagent_spec as subagent_spec,
)
from harness_core.agent.tool import (
    Answer as Answer,
    Call as Call,
    Decision as Decision,
    Outcome as Outcome,
    Result as Result,
    Tool as Tool,
    ToolError as ToolError,
)
from harness_core.agent.turn import Turn as Turn, TurnOption as TurnOption
from harness_core.diagnostics import debug as debug, logger as logger
from harness_core.errors import (
    ErrorKind as ErrorKind,
    HarnessError as HarnessError,
    as_harness_error as as_harness_error,
    suggest as suggest,
)
from harness_core.kernel import (
    Key as Key,
    Next as Next,
    Observed as Observed,
    Plugin as Plugin,
    Registry as Registry,
    Scope as Scope,
    Waterfall as Waterfall,
)
from harness_core.log import events as events
from harness_core.log.events import Event as Event, Header as Header
from harness_core.log.messages import (
    DeltaKind as DeltaKind,
    Finish as Finish,
    Image as Image,
    Message as Message,
    Opaque as Opaque,
    StopReason as StopReason,
    ToolCall as ToolCall,
    ToolSchema as ToolSchema,
    Usage as Usage,
)
from harness_core.log.session_log import UNFINISHED as UNFINISHED, Writer as Writer
from harness_core.log.state import LogState as LogState, Node as Node, Request as Request
from harness_core.shaper import new_output as new_output, run_shaped as run_shaped, shape as shape
from harness_core.text import (
    clip as clip,
    harmless as harmless,
    holds_call_as_text as holds_call_as_text,
    one_line as one_line,
    parse_json as parse_json,
    storable as storable,
    well_formed as well_formed,
    without_code as without_code,
)
from harness_core.validation import Strict as Strict, validate as validate
from sandbox import Policy as Policy, Sandbox as Sandbox

if TYPE_CHECKING:
    from harness_core.agent.past import (
        finished_turns as finished_turns,
        inherited_mode as inherited_mode,
        spec_for as spec_for,
        spec_like as spec_like,
    )
    from harness_core.images import (
        MAX_IMAGE_BYTES as MAX_IMAGE_BYTES,
        image_from as image_from,
        image_kind as image_kind,
    )
    from harness_core.search_globs import Glob as Glob
    from harness_core.search_paths import (
        lies_in as lies_in,
        path_outside as path_outside,
        program_path as program_path,
    )
    from harness_core.shaper.excerpt import shorten as shorten
    from harness_core.shaper.saved import save_text as save_text
    from sandbox import Process as Process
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
