"""The options that commands share. Each is also a variable: flag beats variable beats profile."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import msgspec

from harness_core import diagnostics
from harness_core.errors import HarnessError, suggest
from harness_core.text import well_formed

if TYPE_CHECKING:  # `sessions` loads no profile, and should not pay for these
    from harness_core.kernel import Scope
    from harness_core.profiles.rows import Row

NESTED = "ACP_HARNESS_IS_SUBAGENT"  # set for an agent that runs as our subagent
_SWITCHES = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


class Option(msgspec.Struct, frozen=True):
    name: str
    metavar: str
    help: str
    sets: str | None = None  # "row.key" in the profile
    form: Literal["one", "many", "lines", "switch"] = "one"

    @property
    def variable(self) -> str:
        return "ACP_HARNESS_" + self.name.upper().replace("-", "_")

    def read(self, arguments: argparse.Namespace) -> tuple[str, object] | None:
        """Where the value comes from, and the value."""
        flag = f"--{self.name}"
        value = getattr(arguments, self.name.replace("-", "_"), None)
        if self.form == "lines":  # the secret ones come in the variable, beside any flags
            lines = [*filter(None, os.environ.get(self.variable, "").split("\n")), *(value or ())]
            return (flag if value else self.variable, lines) if lines else None
        if value is not None:
            # An unset shell variable, most likely. As a path it would mean the current folder.
            if value == "" or (self.form == "many" and "" in value):
                raise HarnessError("config", f"{flag} is empty; give a value, or leave it out")
            return flag, value
        if not (text := os.environ.get(self.variable, "").strip()):
            return None
        if self.form == "switch":
            if text.lower() not in _SWITCHES:
                raise HarnessError("config", f"{self.variable} is {text!r}; set it to 1 or 0")
            return self.variable, _SWITCHES[text.lower()]
        many = [part for part in text.split(os.pathsep) if part]
        return self.variable, many if self.form == "many" else text


HOME = Option("home", "DIR", "logs and the user's patch (default: the platform's state folder)")
PROFILE = Option("profile", "NAME", "acp, headless, review, minimal, or a .toml file")
PATCH = Option("patch", "FILE", "change the profile's rows", form="many")
DUMP_CONFIG = Option("dump-config", "", "print the composed profile and exit", form="switch")
LOG_LEVEL = Option("log-level", "LEVEL", "on stderr: debug, warning (default) or error")
STORE = Option("store", "KIND", "jsonl (default) or sqlite", "store.kind")
OFFERS = ("resume", "load", "tool-calls", "usage", "separators", "steering", "setup")
OFFER = Option("offer", "NAME", f"widen the wire: {', '.join(OFFERS)}, or all", form="many")
COMPOSITION = (HOME, PROFILE, PATCH)
MODEL_OPTIONS = (
    Option(
        "provider",
        "NAME",
        "deepseek, openai, anthropic, gemini, openrouter, ollama, bedrock, vertex, azure or "
        "openai-compatible (default: the last with --base-url, else the one whose key is set)",
        "provider.name",
    ),
    Option("model", "NAME", "the model (default: the provider's)", "provider.model"),
    Option("base-url", "URL", "the API's base, such as http://host/v1", "provider.base_url"),
    Option("header", "'NAME: VALUE'", "send this to the provider", "provider.headers", "lines"),
    Option("key-command", "COMMAND", "prints a token for the provider", "provider.key_command"),
    Option("context-window", "TOKENS", "the model's window", "provider.context_window"),
    Option("reasoning-effort", "LEVEL", "such as low or high", "provider.reasoning_effort"),
)
SANDBOX_MODE = Option(
    "sandbox", "MODE", "read-only, workspace-write (default) or danger-full-access", "sandbox.mode"
)
SANDBOX_OPTIONS = (
    SANDBOX_MODE,
    Option("network", "", "let commands use the IP network", "sandbox.network", "switch"),
    Option("allow-port", "N", "let commands reach this local port", "sandbox.allow_ports", "many"),
    Option("allow-host", "GLOB", "let commands reach these hosts", "sandbox.allow_hosts", "many"),
    Option("writable", "DIR", "let commands write here too", "sandbox.writable", "many"),
    Option("readable", "PATH", "let commands read this too", "sandbox.readable", "many"),
    Option("pass-env", "GLOB", "give commands these variables too", "sandbox.pass_env", "many"),
)
AGENT_OPTIONS = (
    *MODEL_OPTIONS,
    *SANDBOX_OPTIONS,
    Option(
        "approval",
        "POLICY",
        "ask (default for serve) or never (always refuse; default for run)",
        "approval.policy",
    ),
    STORE,
    *COMPOSITION,
    DUMP_CONFIG,
    Option("hooks", "FILE", "run the hooks in this file", "hooks.file"),
    Option("mcp", "POLICY", "for mcpServers: refuse (default), ignore or allow", "mcp.policy"),
    Option("heartbeat", "SECONDS", "report usage this often in a turn", "heartbeat.seconds"),
    OFFER,
    LOG_LEVEL,
)


def add_options(parser: argparse.ArgumentParser, options: Iterable[Option]) -> None:
    options = tuple(options)
    parser.set_defaults(options=options)
    parser.epilog = "Shared options are also variables: --home is ACP_HARNESS_HOME."
    for option in options:
        flag = f"--{option.name}"
        if option.form == "switch":
            parser.add_argument(flag, action="store_const", const=True, help=option.help)
        else:
            action = "append" if option.form in ("many", "lines") else "store"
            parser.add_argument(flag, action=action, metavar=option.metavar, help=option.help)


def absolute(path: str) -> str:
    """A shell leaves the ~ of `--cwd=~/project` as it is."""
    try:
        return os.path.abspath(os.path.expanduser(path))
    except FileNotFoundError:
        raise HarnessError("invalid", "the current folder was deleted; change to another") from None


def workspace(path: str) -> str:
    if not os.path.isdir(cwd := absolute(path)):
        raise HarnessError("invalid", f"{cwd} is not a folder; give --cwd one that is")
    return cwd


def home_of(arguments: argparse.Namespace) -> str:
    if given := HOME.read(arguments):
        return absolute(str(given[1]))
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
        state = os.path.expanduser(usual)
    return os.path.join(state, "acp-harness")


def rows_of(arguments: argparse.Namespace, default_profile: str) -> dict[str, Row]:
    from harness_core.profiles.rows import Setting, compose

    settings = []
    for option in arguments.options:
        if option.sets and (given := option.read(arguments)):
            row, _, key = option.sets.partition(".")
            settings.append(Setting(given[0], row, key, given[1]))
    _, profile = PROFILE.read(arguments) or ("", default_profile)
    _, patches = PATCH.read(arguments) or ("", [])
    assert isinstance(patches, list)
    rows = compose(str(profile), home_of(arguments), patches, settings)
    if NESTED in os.environ:  # it works under its caller's claim to the folder
        rows.pop("claims", None)
    return _offered_rows(arguments) | rows if OFFER in arguments.options else rows


def _offered_rows(arguments: argparse.Namespace) -> dict[str, Row]:
    """They belong to no bundle, so that `--offer` works with any profile. They load first."""
    from harness_core.profiles.rows import Row

    origin, names = OFFER.read(arguments) or ("", [])
    assert isinstance(names, list)
    for name in names:
        if name not in (known := (*OFFERS, "all")):
            raise HarnessError("config", f"{origin}: {name!r} is no offer; {suggest(name, known)}")
    rows = [
        Row(f"offer-{name}", f"acp_server.offers.{name.replace('-', '_')}", {}, False, origin)
        for name in OFFERS
        if name in names or "all" in names
    ]
    return {row.id: row for row in rows}


def dump_if_asked(arguments: argparse.Namespace, default_profile: str) -> bool:
    """Print the composed profile; if that was asked for, the command has no more to do."""
    _, asked = DUMP_CONFIG.read(arguments) or ("", False)
    if asked:
        from harness_core.profiles.dump import dump

        text = dump(rows_of(arguments, default_profile))
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))  # TOML is UTF-8 anywhere
    return bool(asked)


def start(arguments: argparse.Namespace, rows: dict[str, Row]) -> Scope:
    """Load the plugins. The caller closes the scope."""
    from harness_core.profiles.boot import boot

    origin, level = LOG_LEVEL.read(arguments) or ("", "warning")
    if level not in diagnostics.LEVELS:
        fix = suggest(str(level), diagnostics.LEVELS)
        raise HarnessError("config", f"{origin}: {level!r} is not a level; {fix}")
    diagnostics.set_level(str(level))
    home = home_of(arguments)
    if well_formed(home) != home:  # results name the files in it, and JSON could not
        raise HarnessError("config", f"the path {home!r} is not UTF-8; choose another with --home")
    gc.disable()
    try:
        return boot(rows, home)
    finally:
        gc.freeze()  # what is loaded now stays for good: no collection need visit it again
        gc.enable()
