"""Guesses from a failed command's output what the sandbox refused. It is only ever a hint."""

import os
import re

from sandbox.denials import Refusal
from sandbox.layout import Layout
from sandbox.paths import resolve, within, within_any
from sandbox.policy import Policy
from sandbox.scratch import scratch_base

_REFUSED = (
    r"(?i)permission denied|operation not permitted|read-only file system|\bE(ACCES|ROFS|PERM)\b"
)
_BUSY = r"(?i)resource busy|cross-device link"
_ABSENT = r"(?i)no such file|\bENOENT\b|directory nonexistent|cannot access|not found"
# A refused connection is not among these: it is what a closed local port gives anywhere.
_OFFLINE = (
    r"(?i)network is unreachable|ENETUNREACH|EAI_AGAIN|\bENOTFOUND\b|name resolution|"
    r"could(n't| not) resolve (host|proxy)|name or service not known|failed to lookup address|"
    r"no such host|UnknownHostException|dial udp"
)
_SOCKET = r"(?i)socket|listen|connect|/dev/(tcp|udp)/"
_WORD = r"""[^\s'"`‘’:;,()]+"""  # noqa: RUF001
_EXAMINED_CHARACTERS, _EXAMINED_LINES = 8000, 20
_PRIVATE_HOME = r"^/\w+/home(?=/)"  # below the folder of all sessions' private folders
_NETWORK = Refusal("network access", "--network")
_WIDER_MODE = "--sandbox workspace-write"


def infer_refusal(output: str, policy: Policy, layout: Layout) -> Refusal | None:
    """What the sandbox probably refused, going by a failed command's output."""
    output = output[-_EXAMINED_CHARACTERS:]
    if not policy.network and re.search(_OFFLINE, output):
        return _NETWORK
    socket = Refusal("a socket") if policy.network else _NETWORK
    signs = (_REFUSED, _BUSY, _ABSENT)
    lines = [line for line in output.splitlines() if any(re.search(s, line) for s in signs)]
    for line in lines[-_EXAMINED_LINES:]:
        refused = bool(re.search(_REFUSED, line) or re.search(_BUSY, line))
        if refused and re.search(_SOCKET, line):
            return socket
        words = re.findall(_WORD, line.replace("\0", ""))
        paths = [word for word in words if "/" in word and not word.startswith("//")]
        for path in reversed(paths[-4:]):
            if refusal := _of_path(path, refused, policy, layout):
                return refusal
    read_only = policy.mode == "read-only"
    if not read_only and re.search(r"(?i)read-only file system|\bEROFS\b", output):
        return Refusal("a write outside the writable folders", "--writable DIR")
    if not re.search(_REFUSED, output):
        return None
    if "SemLock" in output:
        return Refusal("shared memory in /dev/shm", _to_write("/dev/shm", policy))
    if "socket.py" in output:
        return socket
    return Refusal("a write in read-only mode", _WIDER_MODE) if read_only else None


def _of_path(path: str, refused: bool, policy: Policy, layout: Layout) -> Refusal | None:
    real = resolve(layout.cwd, os.path.expanduser(path))
    if within(real, scratch_base()):
        path = re.sub(_PRIVATE_HOME, "~", real.removeprefix(scratch_base()))
        if not path.startswith("~"):
            return None
        real = resolve("/", os.path.expanduser(path))
        if refused and os.path.dirname(path) == "~":  # `--writable` would open all of the user's
            return Refusal(f"a write to {path}, as its home is read-only", "`export HOME=$TMPDIR`")
        if refused:
            return _of_write(path, real, policy, layout)
    access = layout.access(real)
    if os.path.dirname(real) == "/tmp":
        if not refused:
            return None  # more likely a file that the command forgot to make
        if access == "hide":
            return Refusal(f"access to {path}, which is not in $TMPDIR", _to_write("/tmp", policy))
    if access == "hide":
        # Whether it exists is not looked up, or a command could ask that of any hidden path.
        option = f"--readable {real}" + (f" or {_to_write('DIR', policy)}" if refused else "")
        return Refusal(f"access to {path}, which is in a hidden folder", option)
    if refused and within_any(real, layout.guards):
        return Refusal(f"a change to {path}, which is protected")
    if refused and access != "write" and not within_any(real, ["/usr/bin", "/bin"]):
        return _of_write(path, real, policy, layout)
    return None


def _of_write(path: str, real: str, policy: Policy, layout: Layout) -> Refusal:
    if policy.mode == "read-only" and within_any(real, layout.writable):
        return Refusal(f"a write to {path} in read-only mode", _WIDER_MODE)
    option = _to_write(os.path.dirname(real), policy)
    return Refusal(f"a write to {path}, which is outside the writable folders", option)


def _to_write(folder: str, policy: Policy) -> str:
    option = f"--writable {folder}"
    return f"{_WIDER_MODE} {option}" if policy.mode == "read-only" else option
