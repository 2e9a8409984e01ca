"""Runs commands and file operations under one policy that the kernel enforces."""

import os

if os.name == "nt":
    raise ImportError("SANDBOX_UNAVAILABLE: Windows has no back end. Run acp-harness inside WSL 2.")

from sandbox.backends import GAPS, Report, probe
from sandbox.denials import explain_denial, is_denial
from sandbox.policy import MODES, Mode, Policy, SandboxBroken, SandboxUnavailable
from sandbox.process import Completed, Process, shell_line
from sandbox.session import Sandbox

__all__ = [
    "GAPS",
    "MODES",
    "Completed",
    "Mode",
    "Policy",
    "Process",
    "Report",
    "Sandbox",
    "SandboxBroken",
    "SandboxUnavailable",
    "explain_denial",
    "is_denial",
    "probe",
    "shell_line",
]
