"""Runs commands and file operations under one policy that the kernel enforces."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if os.name == "nt":
    raise ImportError("SANDBOX_UNAVAILABLE: Windows has no back end. Run acp-harness inside WSL 2.")

from sandbox.backends import Report, probe
from sandbox.denials import Refusal, is_denial
from sandbox.guards import TAMPERED, Watch
from sandbox.paths import identity, parents, read_small, within, within_any
from sandbox.policy import MODES, Mode, Policy, SandboxBroken, SandboxUnavailable
from sandbox.process import Completed, shell_line
from sandbox.repository import find_repository, find_top
from sandbox.session import Sandbox
from sandbox.threads import in_thread

if TYPE_CHECKING:
    from sandbox.gaps import GAPS
    from sandbox.spawned import Process
else:
    _ON_FIRST_USE = {"GAPS": "sandbox.gaps", "Process": "sandbox.spawned"}

    def __getattr__(name):
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_ON_FIRST_USE[name]), name)


__all__ = [
    "GAPS",
    "MODES",
    "TAMPERED",
    "Completed",
    "Mode",
    "Policy",
    "Process",
    "Refusal",
    "Report",
    "Sandbox",
    "SandboxBroken",
    "SandboxUnavailable",
    "Watch",
    "find_repository",
    "find_top",
    "identity",
    "in_thread",
    "is_denial",
    "parents",
    "probe",
    "read_small",
    "shell_line",
    "within",
    "within_any",
]
