"""One session's sandbox: a keeper started on first use, and what can be asked of it.

What only a command or a file operation needs is imported with the first one, so that a session's
first request to its model does not wait for it.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sandbox import environment
from sandbox.backends import choose_backend
from sandbox.denials import Refusal
from sandbox.guards import Watch
from sandbox.keeper import MERGE_STDERR, OPEN, PIPE_STDIN, REMOVE, SPAWN, Keeper, Reply
from sandbox.layout import Layout
from sandbox.paths import resolve, within
from sandbox.policy import Policy, SandboxBroken
from sandbox.process import Completed, OnOutput
from sandbox.scratch import Scratch
from sandbox.threads import in_thread

if TYPE_CHECKING:
    from sandbox.census import Born
    from sandbox.proxy import Proxy
    from sandbox.spawned import Process
    from sandbox.stand_ins import StandIns

_STAT_FLAGS = getattr(os, "O_PATH", os.O_RDONLY)


class Sandbox:
    def __init__(self, policy: Policy, *, _parent: Sandbox | None = None) -> None:
        self.policy = policy
        self._parent = _parent
        self._scratch: Scratch = _parent._scratch if _parent else Scratch()
        self._derived: set[Sandbox] = set()
        self._starting = asyncio.Lock()
        self._keeper: Keeper | None = None
        self._helpers = 1  # processes between the warden and the commands
        self._relayed_ports: Sequence[int] = ()
        self._relays: list[asyncio.Server] = []
        self._proxy: Proxy | None = None
        self._refused_hosts: set[str] = set()
        self._layout: Layout | None = None
        self._has_private_tmp = False
        self._stand_ins: StandIns | None = None
        self._watch: Watch = _parent._watch if _parent else Watch()
        self._environment: dict[str, str] = {}
        self._processes: list[Process] = []
        self._has_run_commands = False
        self._closing: asyncio.Task[None] | None = None

    @property
    def tmpdir(self) -> str:
        return self._scratch.tmpdir

    @property
    def withheld_env(self) -> list[str]:
        return sorted(os.environ.keys() - environment.inherited(self.policy).keys())

    def derive(self, policy: Policy) -> Sandbox:
        """A sandbox with this one's TMPDIR and caches. It is closed with this one at the latest."""
        derived = Sandbox(policy, _parent=self)
        self._derived.add(derived)
        return derived

    def tampered(self) -> list[str]:
        """Paths that decide what runs outside the sandbox, and changed since the last call."""
        return self._watch.changes()

    def refusals(self, failed_output: str = "") -> list[Refusal]:
        """The hosts refused since the last call, or else what a failure's output suggests."""
        found = [Refusal.of_host(name) for name in sorted(self._refused_hosts)]
        self._refused_hosts.clear()
        if found or not (failed_output and self._layout):
            return found
        from sandbox.inference import infer_refusal

        inferred = infer_refusal(failed_output, self.policy, self._layout)
        return [inferred] if inferred else []

    async def running(self) -> frozenset[Born]:
        """The processes that commands have left running, for `stop` to spare."""
        from sandbox import census

        found = [await derived.running() for derived in list(self._derived)]
        if self._keeper and self._keeper.alive and self._has_run_commands:
            found.append(await in_thread(census.commands, self._keeper.warden_pid, self._helpers))
        return frozenset().union(*found)

    async def stop(self, sparing: frozenset[Born] = frozenset()) -> None:
        """Kills every process but the spared and their descendants. All sandboxes stay usable."""
        from sandbox import census

        async with self._starting:
            await asyncio.gather(*(derived.stop(sparing) for derived in self._derived))
            if sparing and self._keeper and self._keeper.alive:
                warden = self._keeper.warden_pid
                if await in_thread(census.kill_commands, warden, self._helpers, sparing):
                    return
            await self._close_keeper()

    async def aclose(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        async with self._starting:
            stopping = [derived.aclose() for derived in self._derived]
            await asyncio.gather(*stopping, self._close_keeper())
        for process in self._processes:
            process.disconnect()
        if self._stand_ins:
            self._stand_ins.release()
        if self._proxy:
            self._proxy.close()
        if self._parent:
            self._parent._derived.discard(self)
        else:
            await self._scratch.remove()

    async def _close_keeper(self) -> None:
        while self._relays:
            self._relays.pop().close()
        if self._keeper:
            await self._keeper.aclose()

    async def _connect(self) -> Keeper:
        async with self._starting:
            if self._closing or (self._parent and self._parent._closing):
                raise SandboxBroken("the sandbox was closed")
            if not (self._keeper and self._keeper.alive):
                await self._close_keeper()
                self._environment = {}
                self._keeper = Keeper(await self._prepare())
            if not self._environment:  # while the keeper confines itself
                await self._prepare_commands()
            await self._keeper.ready()
            for port in self._relayed_ports[len(self._relays) :]:
                from sandbox.relay import open_port

                await open_port(self._keeper, port, self._relays)
            if self._stand_ins:
                self._watch.add(self._stand_ins.renew())
            return self._keeper

    async def _prepare(self) -> list[str]:
        """Makes what the keeper needs on disk, and returns its arguments."""
        from sandbox.proxy import Proxy

        policy, scratch = self.policy, self._scratch
        arguments = ["--scratch", scratch.root]
        if not policy.confined:
            scratch.create()
            return [*arguments, "--cwd", policy.cwd]
        backend = await choose_backend()
        self._layout = layout = await in_thread(Layout, policy, quick=True)
        backend.check(layout)
        scratch.create()
        if layout.owner:  # the keeper becomes that user, who gets the folder once it is filled
            await self._furnish_home()
        if not policy.network:
            users = {os.geteuid(), *([layout.owner.uid] if layout.owner else [])}
            self._proxy = self._proxy or Proxy(policy, users, self._refused_hosts)
        for folder in policy.hidden:
            with contextlib.suppress(OSError):  # only a folder that exists can be covered
                os.makedirs(folder, 0o700)
        if backend.mounts and layout.git_guards:
            from sandbox.stand_ins import StandIns

            earlier, self._stand_ins = self._stand_ins, StandIns(layout.guards)
            if earlier:
                earlier.release()
        self._watch.add(backend.exposed(layout.guards) + layout.watched)
        self._helpers = 2 if backend.kind == "bubblewrap" else 1
        plan = backend.plan(layout, scratch.root, policy, self._proxy.port if self._proxy else 0)
        self._relayed_ports = plan.open_ports if backend.mounts and not policy.network else ()
        self._has_private_tmp = plan.tmp is not None
        return arguments + backend.arguments(plan)

    async def _prepare_commands(self) -> None:
        """Makes what only commands need: their home, their proxy and their variables."""
        await self._furnish_home()
        if self._proxy:
            await self._proxy.start()
        variables = environment.command_environment(self.policy, self._scratch, self._proxy)
        if self._proxy and not (await choose_backend()).mounts:
            variables = environment.WITHOUT_UDP | variables
        self._environment = variables

    async def _furnish_home(self) -> None:
        """Made for the session's own policy, even if a wider call is the first to need it."""
        from sandbox.home import Home

        if self._parent and self._parent.policy.confined:
            await self._parent._furnish_home()
        elif self.policy.confined:
            layout = self._layout or await in_thread(Layout, self.policy, quick=True)
            await self._scratch.furnish(Home(self._scratch.root, layout, self.policy.online))

    async def _start(
        self, argv: Sequence[str], env: Mapping[str, str] | None, stdin: bool, merge: bool
    ) -> tuple[Keeper, Reply]:
        if not argv:
            raise ValueError("argv is empty")
        keeper = await self._connect()
        self._has_run_commands = True
        home = self._scratch.home if self.policy.confined else None
        stores = home.variables(self.policy.online, self.policy.real_home) if home else {}
        variables = map("=".join, {**self._environment, **stores, **(env or {})}.items())
        flags = PIPE_STDIN * stdin | MERGE_STDERR * merge
        return keeper, await keeper.ask(SPAWN, *argv, *variables, first=len(argv), second=flags)

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        keep: int = 64_000,
        merge: bool = False,
        on_output: OnOutput | None = None,
    ) -> Completed:
        """Returns when the command itself exits. A timeout or a cancellation kills its group."""
        from sandbox.running import Capture, Group, abort_writer, open_writer

        group = Group(*await self._start(argv, env, bool(stdin), merge), bool(stdin))
        stdout = Capture(group.outputs[0], keep, on_output)
        stderr = None if merge else Capture(group.outputs[1], keep)
        writer = None
        try:
            if group.input is not None:
                writer = await open_writer(group.input)
                writer.write(stdin)
                writer.close()
            if timed_out := not await group.ended(timeout):
                await group.kill()
            returncode = await group.wait()
            return Completed(
                stdout=stdout.finish(),
                stderr=stderr.finish() if stderr else b"",
                exit_code=returncode if returncode >= 0 else None,
                signal=-returncode if returncode < 0 else None,
                timed_out=timed_out,
                dropped=stdout.dropped,
            )
        finally:
            abort_writer(writer)
            stdout.close()
            if stderr:
                stderr.close()
            if not group.exit.done():
                await group.kill()

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        merge: bool = False,
        limit: int = 1 << 16,
    ) -> Process:
        """`limit` is the longest line that `stdout.readline` accepts."""
        from sandbox.spawned import Process

        process = Process(*await self._start(argv, env, stdin, merge), stdin, limit)
        self._processes = [*(known for known in self._processes if not known.finished), process]
        try:
            await process.connect()
        except asyncio.CancelledError:
            await process.kill()
            raise
        return process

    async def _ask(
        self, operation: int, path: str, *more: str, flags: int = 0, mode: int = 0
    ) -> Reply:
        keeper = await self._connect()
        try:
            return await keeper.ask(operation, path, *more, first=flags, second=mode)
        except FileNotFoundError:
            if self._is_hidden(path):  # under a mount it looks absent, which would mislead
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path) from None
            raise

    def _is_hidden(self, path: str) -> bool:
        if self._layout is None:
            return False
        real = resolve(self._layout.cwd, path)
        if self._has_private_tmp and self._layout.in_private_tmp(real):
            return False
        return self._layout.access(real) == "hide" and not within(real, self._scratch.root)

    async def open(self, path: str, flags: int, mode: int = 0o666) -> int:
        """The descriptor is non-blocking, which makes no difference for a regular file."""
        return (await self._ask(OPEN, path, flags=flags, mode=mode)).fds[0]

    async def stat(self, path: str) -> os.stat_result:
        fd = await self.open(path, _STAT_FLAGS)
        try:
            return os.fstat(fd)
        finally:
            os.close(fd)

    async def listdir(self, path: str) -> list[str]:
        from sandbox.descriptors import consume

        return await consume(await self.open(path, os.O_RDONLY | os.O_DIRECTORY), os.listdir)

    async def read_file(self, path: str, limit: int) -> bytes:
        """A whole regular file of at most `limit` bytes."""
        from sandbox.descriptors import consume, read_whole

        opened = await self.open(path, os.O_RDONLY)
        return await consume(opened, lambda fd: read_whole(fd, path, limit))

    async def remove(self, path: str) -> None:
        await self._ask(REMOVE, path)

    async def write_file(self, path: str, data: bytes) -> os.stat_result:
        """Replaces the file in one step, keeping its mode, its attributes and links to it."""
        from sandbox.drafts import replace_file

        return await replace_file(await self._connect(), self._ask, path, data)
