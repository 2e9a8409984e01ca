"""Reading a hooks file. What could guard something and cannot be honoured is an error."""

import json
import os
import re
import stat
import tomllib
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec

from harness_core.api import HarnessError, storable, suggest, validate
from harness_core.plugins.hooks.matching import Matcher, split_rule
from sandbox import within

Dialect = Literal["claude", "codex"]

MAX_FILE_BYTES = 1 << 20
EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Stop",
    "SubagentStart",
    "SubagentStop",
)
GATES = ("UserPromptSubmit", "PreToolUse", "PermissionRequest")
# These only observe, or guard what never happens here.
SKIPPED_EVENTS = frozenset(
    """
    ConfigChange CwdChanged DirectoryAdded Elicitation ElicitationResult FileChanged
    InstructionsLoaded Interrupt MessageDisplay Notification PermissionDenied PostCompact
    PostModelSwitch PreCompact PreModelSwitch PreSkillShellCommand SessionEnd Setup StopFailure
    TaskCompleted TaskCreated TeammateIdle UserPromptExpansion WorktreeCreate WorktreeRemove
    """.split()  # noqa: SIM905
)


class Hook(msgspec.Struct, frozen=True, rename="camel"):
    type: str
    command: str = ""
    args: tuple[str, ...] | None = None  # if given, `command` is a program and no shell runs
    shell: Literal["bash"] = "bash"
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 600
    rule: str = msgspec.field(default="", name="if")
    on_failure: Literal["continue", "block"] | None = None
    is_async: bool = msgspec.field(default=False, name="async")
    async_rewake: bool = False

    @property
    def text(self) -> str:
        return " ".join([self.command, *(self.args or ())])


class _Group(msgspec.Struct, frozen=True):
    hooks: list[Hook]
    matcher: str | None = None


class _Settings(msgspec.Struct, frozen=True, rename="camel"):
    hooks: dict[str, Any] = {}
    disable_all_hooks: bool = False
    permissions: dict[str, Any] = {}
    env: dict[str, Any] = {}  # often holds keys, and a hook may run the model's code


class HookFile(msgspec.Struct, frozen=True):
    path: str
    dialect: Dialect
    hooks: dict[str, list[tuple[Matcher, Hook]]]  # by event
    skipped: tuple[str, ...]

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    def all_hooks(self, events: Iterable[str] = EVENTS) -> list[Hook]:
        return [hook for event in events for _, hook in self.hooks.get(event, ())]

    def variables(self, cwd: str) -> dict[str, str]:
        """A Claude Code plugin keeps its file at ROOT/hooks/hooks.json."""
        return {"CLAUDE_PROJECT_DIR": cwd, "CLAUDE_PLUGIN_ROOT": os.path.dirname(self.folder)}

    def expand(self, word: str, cwd: str) -> str:
        known = self.variables(cwd)
        return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda m: known.get(m[1] or m[2], m[0]), word)


def read_hooks(name: str, cwd: str, dialect: Dialect | None) -> HookFile:
    cwd = os.path.realpath(cwd)
    path = os.path.normpath(os.path.join(cwd, name))
    dialect = dialect or ("codex" if os.path.dirname(path).endswith("/.codex") else "claude")
    try:
        if within(path, cwd) and not within(os.path.realpath(path), cwd):
            raise ValueError("a link leads out of the workspace; name its target in full instead")
        content = storable(_load(path))
        settings = validate(content, _Settings)
        for key in content.keys() - {"hooks"}:  # passing over these would drop a guard
            if key in EVENTS or key.strip().lower() in ("hook", "hooks"):
                raise ValueError(f'it has {key!r} at its top; put events under the key "hooks"')
        if settings.disable_all_hooks:
            raise ValueError("it sets disableAllHooks; remove that, or leave out --hooks")
        events = settings.hooks.keys() - SKIPPED_EVENTS - {"state"}  # Codex's record of trust
        hooks = {
            event: _read_event(event, settings.hooks[event], dialect) for event in sorted(events)
        }
    except OSError as error:
        problem = f"cannot read the hooks file {path}: {error.strerror}"
        raise HarnessError("config", f"{problem}; create it, or correct --hooks") from None
    except (ValueError, TypeError) as error:
        raise HarnessError("config", f"bad hooks file {path}: {error}") from None
    except RecursionError:
        raise HarnessError("config", f"bad hooks file {path}: it is nested too deep") from None
    skipped = [event for event in settings.hooks if event in SKIPPED_EVENTS]
    skipped += [f"permissions.{kind}" for kind in ("deny", "ask") if settings.permissions.get(kind)]
    skipped += ["env"] if settings.env else []
    return HookFile(path, dialect, hooks, tuple(skipped))


def _load(path: str) -> object:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"it must be a regular file of at most {MAX_FILE_BYTES} bytes")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        data = file.read(MAX_FILE_BYTES)
    if path.lower().endswith(".toml"):
        return tomllib.loads(data.decode("utf-8-sig"))
    return json.loads(data, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is repeated, so one would be lost; merge them")
    return dict(pairs)


def _read_event(event: str, groups: object, dialect: Dialect) -> list[tuple[Matcher, Hook]]:
    if event not in EVENTS:
        fix = suggest(event, [*EVENTS, *SKIPPED_EVENTS])
        raise ValueError(f"the event {event!r} is not supported; remove it, or {fix}")
    try:
        return [
            (Matcher(group.matcher or "", always_a_pattern=dialect == "codex"), _checked(hook))
            for group in validate(groups, list[_Group])
            for hook in group.hooks
        ]
    except ValueError as error:
        raise ValueError(f"{event}: {error}") from None


def _checked(hook: Hook) -> Hook:
    if hook.type != "command":
        raise ValueError(f"a hook of type {hook.type!r} cannot run here; make it a 'command' hook")
    if not hook.command.strip():
        raise ValueError("a hook has no command; give it one, or remove it")
    if hook.rule:
        split_rule(hook.rule)
    return hook
