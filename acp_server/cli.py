"""The `acp-harness` command. It imports only the subcommand that was asked for."""

import argparse
import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from acp_server import __version__

COMMANDS = {
    "serve": "speak ACP on stdio",
    "run": "do one task and print the answer",
    "sessions": "list, show, search, view, watch, verify or prune the stored logs",
    "sandbox": "run a command as the bash tool would",
    "doctor": "check provider, sandbox and storage, and say what to fix",
    "conform": "run the conformance suite against any ACP agent",
}
FAILED = 1
BAD_USAGE = 2
INTERRUPTED = 130
BROKEN_PIPE = 141


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def _expects_tls() -> bool:
    """A guess, made before the options are parsed. A wrong one costs only time."""
    words = [*sys.argv, os.environ.get("ACP_HARNESS_BASE_URL", "")]
    return not any(word.startswith(("http://", "--base-url=http://")) for word in words)


def main() -> NoReturn:
    gc.disable()  # imports make many objects and no garbage
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it is closed, so the next file would take its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    chosen = sys.argv[1] if len(sys.argv) > 1 else ""
    if chosen in ("serve", "run") and _expects_tls():
        from harness_core import tls

        tls.start_loading()  # it takes as long as all the imports below
    parser = Parser(
        prog="acp-harness",
        description="A sandboxed coding agent that other programs drive.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"acp-harness {__version__}")
    commands = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    for name in [chosen] if chosen in COMMANDS else COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    if chosen in COMMANDS:
        module = import_module(f"acp_server.commands.{chosen}")
        module.configure(command)
    arguments = parser.parse_args()

    from harness_core.errors import HarnessError

    gc.freeze()  # or the first collection would visit all of them
    gc.enable()
    try:
        status = module.main(arguments)
        sys.stdout.flush()
    except HarnessError as error:
        print(f"acp-harness: {error}", file=sys.stderr)
        status = BAD_USAGE
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:  # as in `sessions show ID | head`
        os._exit(BROKEN_PIPE)
    except OSError as error:  # such as a full disk under stdout, which a usual exit would flush
        print(f"acp-harness: {error}", file=sys.stderr, flush=True)
        os._exit(FAILED)
    sys.exit(status)
