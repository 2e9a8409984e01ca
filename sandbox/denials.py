"""Tells the sandbox's refusals from ordinary failures."""

import errno
import os
import re

from sandbox.layout import Layout
from sandbox.paths import resolve, within_any
from sandbox.policy import Policy, SandboxUnavailable
from sandbox.scratch import scratch_base

_REFUSED = (
    r"(?i)permission denied|operation not permitted|read-only file system|\bE(ACCES|ROFS|PERM)\b"
)
_BUSY = r"(?i)resource busy|cross-device link"
_ABSENT = r"(?i)no such file|\bENOENT\b|directory nonexistent|cannot access|not found"
_OFFLINE = (
    r"(?i)network is unreachable|ENETUNREACH|EAI_AGAIN|\bENOTFOUND\b|name resolution|"
    r"could(n't| not) (resolve|connect)|name or service not known|failed to lookup address|"
    r"failed to establish a new connection|no such host|UnknownHostException|dial (tcp|udp)"
)
_SOCKET = r"(?i)socket|listen|connect|/dev/(tcp|udp)/"
_WORD = r"""[^\s'"`‘’:;,()]+"""  # noqa: RUF001
_EXAMINED_CHARACTERS, _EXAMINED_LINES = 8000, 20


class ReadOnlyFile(PermissionError):
    """The file's own mode forbids the write."""


def is_denial(error: OSError) -> bool:
    refused = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)
    return refused and not isinstance(error, ReadOnlyFile)


def _explain_path(path: str, refused: bool, layout: Layout) -> str | None:
    real = resolve(layout.cwd, os.path.expanduser(path))
    access = layout.access(real)
    if within_any(real, [scratch_base()]):
        return None
    if access == "hide":
        return f"access to {path}, which is in a hidden folder"
    if refused and within_any(real, layout.guards):
        return f"a change to {path}, which is protected"
    if refused and access != "write" and not within_any(real, ["/usr/bin", "/bin"]):
        return f"a write to {path}, which is outside the writable folders"
    return None


def explain_denial(output: str, policy: Policy) -> str | None:
    """What the sandbox probably refused, going by a failed command's output. Only a hint."""
    output = output[-_EXAMINED_CHARACTERS:]
    if not policy.confined:
        return None
    if not policy.network and re.search(_OFFLINE, output):
        return "network access"
    signs = (_REFUSED, _BUSY, _ABSENT)
    lines = [line for line in output.splitlines() if any(re.search(s, line) for s in signs)]
    if not lines:
        return None
    try:
        layout = Layout(policy)
    except SandboxUnavailable:
        return None
    for line in lines[-_EXAMINED_LINES:]:
        refused = bool(re.search(_REFUSED, line) or re.search(_BUSY, line))
        if refused and re.search(_SOCKET, line):
            return "a socket" if policy.network else "network access"
        words = re.findall(_WORD, line.replace("\0", ""))
        paths = [word for word in words if "/" in word and not word.startswith("//")]
        for path in reversed(paths[-4:]):
            if explanation := _explain_path(path, refused, layout):
                return explanation
    return _explain_without_path(output, policy)


def _explain_without_path(output: str, policy: Policy) -> str | None:
    if re.search(r"(?i)read-only file system|\bEROFS\b", output):
        return "a write outside the writable folders"
    if not re.search(_REFUSED, output):
        return None
    if "SemLock" in output:
        return "shared memory in /dev/shm"
    if "socket.py" in output:
        return "a socket" if policy.network else "network access"
    return "a write in read-only mode" if policy.mode == "read-only" else None
