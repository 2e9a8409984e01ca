"""Chooses a back end by really confining a keeper with it, and says what it leaves open."""

import asyncio
import os
import sys
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from sandbox import keeper
from sandbox.keeper import OPEN, Keeper
from sandbox.layout import Layout, Rules
from sandbox.memory import shared_memory_limit
from sandbox.policy import Policy, SandboxBroken, SandboxUnavailable
from sandbox.scratch import PRIVATE_TMP, scratch_base
from sandbox.threads import in_thread

ALLOW_NAMESPACES = (
    "Allow user namespaces: on Ubuntu, `sysctl kernel.apparmor_restrict_unprivileged_userns=0`; "
    "in Docker, `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`."
)
Kind = Literal["namespaces", "landlock", "bubblewrap", "seatbelt"]


class Report(Struct, frozen=True, rename="camel"):
    mode: str
    backend: str
    enforcement: Literal["full", "partial", "none"]
    gaps: tuple[str, ...] = ()
    tmp: Literal["private", "shared", "closed"] = "shared"  # what /tmp is to a command
    out_of_reach: tuple[str, ...] = ()  # toolchains that the gap no-root-toolchains takes away


class Plan(Struct):
    """All that one keeper is to enforce."""

    rules: Rules
    cwd: str = "/"
    network: bool = False
    ports: Sequence[int] = ()  # of the host's loopback
    proxy_port: int = 0  # the same, but only of 127.0.0.1
    detours: dict[str, str] = {}  # path prefix: the folder from which the warden serves it
    tmp: str | None = None  # mounted on /tmp
    owner: tuple[int, int] | None = None  # the user and the group that commands run as
    absent_to_all: bool = False  # hidden files look absent to every call, at a cost in speed

    @property
    def open_ports(self) -> list[int]:
        return sorted({*self.ports, self.proxy_port} - {0})


class Backend(Struct, frozen=True):
    kind: Kind
    abi: int = 0
    warden_answers: bool = False  # see native/calls.c

    @property
    def mounts(self) -> bool:
        return self.kind in ("namespaces", "bubblewrap")

    def tmp(self, layout: Layout) -> Literal["private", "shared", "closed"]:
        # Landlock's right to write in a private /tmp extends to all that is mounted in it, and a
        # read-only mount does not stop a write to a named pipe of the host's.
        would_open_pipes = self.kind == "namespaces" and layout.reads_pipes_in_tmp
        if self.mounts and layout.hides_tmp and not would_open_pipes:
            return "private"
        return "shared" if layout.access(os.path.realpath("/tmp")) == "write" else "closed"

    def plan(self, layout: Layout, scratch: str, policy: Policy, proxy_port: int) -> Plan:
        plan = Plan({}, layout.cwd, policy.network, policy.ports, proxy_port, owner=layout.owner)
        if self.kind == "landlock":
            from sandbox.grants import grants, hides_sought_config

            plan.rules, plan.absent_to_all = grants(layout, scratch), hides_sought_config(layout)
            if not layout.shares_shm:
                plan.detours["/dev/shm/"] = scratch
        else:
            plan.rules = layout.mounts(scratch)
        if self.tmp(layout) == "private":
            plan.tmp = f"{scratch}/{PRIVATE_TMP}"
            plan.rules[plan.tmp] = "write"  # as a mount point, it cannot be swapped for a link
        if shared := layout.shared_refs:
            plan.detours[f"{shared}/packed-refs"] = shared
        return plan

    def arguments(self, plan: Plan) -> list[str]:
        words = ["--cwd", plan.cwd, *["--network"] * plan.network]
        if self.kind in ("bubblewrap", "seatbelt"):
            return ["--", *self._wrapped(plan, [keeper.PROGRAM, "--wrapped", *words])]
        words += ["--landlock", "--seccomp", "--shared-memory", str(shared_memory_limit())]
        for path, access in plan.rules.items():
            words += [f"--{access}", path]
        for prefix, folder in plan.detours.items():
            words += ["--detour", prefix, folder]
        for port in plan.ports:
            words += ["--port", str(port)]
        words += ["--proxy-port", str(plan.proxy_port)]
        if plan.tmp:
            words += ["--tmp", plan.tmp]
        if plan.owner:
            user, group = plan.owner
            words += ["--user", str(user), "--group", str(group)]
        return [*words, *["--namespaces"] * self.mounts, *["--absent-to-all"] * plan.absent_to_all]

    def _wrapped(self, plan: Plan, command: list[str]) -> list[str]:
        from sandbox import wrappers

        if self.kind == "bubblewrap":
            return [*wrappers.bubblewrap(plan.rules, plan.network, plan.tmp), *command, "--seccomp"]
        return [*wrappers.seatbelt(plan.rules, plan.network, plan.open_ports), *command]

    def out_of_reach(self, layout: Layout) -> tuple[str, ...]:
        return layout.owner.out_of_reach(layout, self.mounts) if layout.owner else ()

    def check(self, layout: Layout) -> None:
        if self.kind == "landlock" and (buried := layout.needs_mount()):
            raise SandboxUnavailable(
                f"{buried[0]} must stay hidden, but it lies in the workspace or a writable folder "
                "and this machine allows no mounts. Use a cwd that does not contain it, or move "
                f"it. Or: {ALLOW_NAMESPACES}"
            )
        if layout.owner:
            layout.owner.check(layout, self.kind, self.mounts)

    def exposed(self, guards: dict[str, str | None]) -> list[str]:
        """Those that this back end cannot protect."""
        if self.kind == "namespaces":
            return [path for path in guards if guards[path] is None and not os.path.lexists(path)]
        # Bubblewrap cannot put back a mount that is lost when the parent replaces a file.
        return [] if self.kind == "seatbelt" else list(guards)

    def gaps(self, layout: Layout, network: bool) -> tuple[str, ...]:
        alone, seatbelt = self.kind == "landlock", self.kind == "seatbelt"
        own_localhost = alone and self.warden_answers and not network
        present = {
            "git-hooks": self.exposed(layout.git_guards),
            "unwritable-paths": self.exposed(layout.named_guards),
            "modes-and-times": alone,
            "process-list": alone or seatbelt,
            "terminals": alone or seatbelt,
            "signals": alone and self.abi < 6,
            "orphans": seatbelt,
            "shared-localhost": own_localhost,
            "shm-size": self.kind == "bubblewrap" or (alone and self.warden_answers),
            "named-pipes": self.kind == "bubblewrap",
            "owners-files": layout.owner,
            "no-udp": own_localhost,
            "no-tmp": self.tmp(layout) == "closed",
            "no-message-queues": alone,
            "no-root-toolchains": self.out_of_reach(layout),
            "no-localhost": (alone or seatbelt) and not network and not own_localhost,
            "no-shared-memory": alone and not self.warden_answers,
            "no-ref-deletion": layout.shared_refs and not self.warden_answers,
            "no-unix-sockets": self.abi < 9 and not self.warden_answers,
            "no-unix-datagrams": self.abi < 9 and self.warden_answers,
            "no-cross-folder-renames": self.abi == 1,
        }
        return tuple(name for name, is_open in present.items() if is_open)


async def _try(kind: Kind) -> Backend:
    """Confines a keeper to reading a little, and sees it refused what the server is allowed."""
    secret = os.path.realpath("/etc/passwd")
    rules: Rules = {"/dev": "hide", "/dev/null": "device"}
    if kind != "landlock":
        rules = {"/": "read", **rules, os.path.dirname(secret): "hide"}
    trial = Keeper(Backend(kind).arguments(Plan(rules, detours={"/dev/shm/": os.devnull})))
    try:
        abi = await trial.ready()
        draft = f"{scratch_base()}.{os.urandom(5).hex()}"
        for path, flags in ((secret, os.O_RDONLY), (draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL)):
            try:
                os.close((await trial.ask(OPEN, path, first=flags, second=0o600)).fds[0])
            except OSError:
                continue
            if path == draft:
                os.unlink(draft)
            raise SandboxBroken(f"a confined process could open {path}")
        return Backend(kind, abi, trial.warden_answers)
    finally:
        trial.dismiss()


async def _choose() -> Backend:
    kinds: tuple[Kind, ...] = ("namespaces", "landlock", "bubblewrap")
    failures = []
    for kind in ("seatbelt",) if sys.platform == "darwin" else kinds:
        try:
            return await _try(kind)
        except SandboxBroken as error:
            failures.append(f"{kind}: {str(error).removeprefix('the keeper did not start: ')}")
    raise SandboxUnavailable(
        f"no back end can confine commands here ({'; '.join(failures)}). Use Linux 5.13 or later "
        "with Landlock enabled, or install bubblewrap. If this machine is itself disposable, pass "
        "--sandbox danger-full-access."
    )


_choice: asyncio.Task[Backend] | None = None


def _current_choice() -> asyncio.Task[Backend]:
    """Probes once for the process. A failure is not remembered: its cause may pass."""
    global _choice
    if _choice is None or (_choice.done() and (_choice.cancelled() or _choice.exception())):
        _choice = asyncio.create_task(_choose())
    return _choice


async def choose_backend() -> Backend:
    return await asyncio.shield(_current_choice())


async def probe(policy: Policy) -> Report:
    """How well the policy is enforced here. Raises SandboxUnavailable if it cannot be."""
    if not os.access(keeper.PROGRAM, os.X_OK):
        raise SandboxUnavailable(f"{keeper.PROGRAM} is missing. Install acp-harness again.")
    if not policy.confined:
        return Report(policy.mode, "none", "none")
    choice = _current_choice()
    # The first time, the trial keeper confines itself meanwhile.
    layout = await in_thread(Layout, policy, quick=choice.done())
    backend = await asyncio.shield(choice)
    backend.check(layout)
    gaps = backend.gaps(layout, policy.network)
    name = "landlock" if backend.kind == "namespaces" else backend.kind
    is_partial = set(gaps) - {"no-tmp"}  # a closed /tmp weakens no promise
    enforcement: Literal["partial", "full"] = "partial" if is_partial else "full"
    tmp, out_of_reach = backend.tmp(layout), backend.out_of_reach(layout)
    return Report(policy.mode, name, enforcement, gaps, tmp, out_of_reach)
