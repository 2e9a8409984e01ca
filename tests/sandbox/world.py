"""A small machine to attack: a home, a workspace, its neighbours, and a sandbox around them."""

import asyncio
import contextlib
import importlib
import os
import pkgutil
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from sandbox import Policy, Sandbox, backends, keeper, probe, threads
from tests.sandbox.kernels import NOBODY, REAL_ABI, told_keeper

SECRET = "dummy-secret-for-the-test"
IDENTITY = "[user]\n\tname = Test Person\n\temail = person@example.com\n"


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def sleepers(marker):
    """The live processes that run `sleep MARKER`."""
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if process.info["cmdline"] == ["sleep", marker]]


def unique_seconds():
    return f"300.{int.from_bytes(os.urandom(4))}"


def python(code):
    return f"python3 -c {shlex.quote(code)}"


class World:
    """Its event loop runs in a thread that sees the chosen kernel; tests stay synchronous."""

    keeper_flags = ("-O0",)

    def __init__(self, kernel, monkeypatch):
        kernel.skip_if_impossible()
        self.kernel = kernel
        # Hidden as /tmp is; but a readable folder in /tmp would cost sessions their private one.
        self.root = Path(tempfile.mkdtemp(prefix="world-", dir="/var/tmp")).resolve()
        names = ("work", "home", "state", "neighbour", "system", "temp")
        self.cwd, self.home, self.state, self.neighbour, self.system, self.temp = (
            self.folder(name) for name in names
        )
        self.write(self.home / ".gitconfig", IDENTITY)
        for name in [name for name in os.environ if name.startswith(("XDG_", "GIT_", "CARGO_"))]:
            monkeypatch.delenv(name)
        # An ordinary user may be unable to reach this checkout or its Python.
        system_path = "/usr/local/bin:/usr/bin:/bin"
        path = system_path if kernel.user else f"{os.path.dirname(sys.executable)}:{system_path}"
        if 0 < kernel.abi < REAL_ABI and not kernel.nested:
            told = shutil.copy(told_keeper(*self.keeper_flags), self.folder(f"abi/{kernel.abi}"))
            monkeypatch.setattr(keeper, "PROGRAM", told)
            kernel = kernel._replace(abi=REAL_ABI)
        elif kernel.user:
            monkeypatch.setattr(keeper, "PROGRAM", shutil.copy(keeper.PROGRAM, self.root))
        if kernel.user:
            asyncio.run(asyncio.to_thread(int))  # its thread pool is imported on first use
            for module in pkgutil.iter_modules([os.path.dirname(keeper.__file__)], "sandbox."):
                importlib.import_module(module.name)  # and so are some of ours
        for name, value in {"HOME": self.home, "TMPDIR": self.temp, "PATH": path}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(backends, "_choice", None)
        monkeypatch.setattr(threads, "_idle", [])  # a thread keeps the kernel that it started on
        self.hand_over()
        self._sandboxes = []
        self._default = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.call(kernel.enter)

    def close(self):
        for sandbox in self._sandboxes:
            self.do(sandbox.aclose())
        self.do(_settle())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        shutil.rmtree(self.root)

    def folder(self, name):
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write(self, path, text=SECRET):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def hand_over(self, folder=None):
        if self.kernel.user:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", folder or self.root], check=True)

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def do(self, coroutine):
        return self.start(coroutine).result(120)

    def call(self, function, *arguments, **options):
        async def call():
            return function(*arguments, **options)

        return self.do(call())

    def policy(self, cwd=None, **changes):
        """`system` stands for the rest of the machine: readable, and no more."""
        settings = {"hidden": (str(self.state),), "readable": (str(self.system),)} | changes
        return Policy(str(cwd or self.cwd), **settings)

    def probe(self, **changes):
        return self.do(probe(self.policy(**changes)))

    def open(self, **changes):
        self._sandboxes.append(Sandbox(self.policy(**changes)))
        return self._sandboxes[-1]

    @property
    def sandbox(self):
        self._default = self._default or self.open()
        return self._default

    def warden(self):
        return psutil.Process(self.sandbox._keeper.warden_pid)

    @contextlib.contextmanager
    def warden_paused(self):
        self.warden().suspend()
        try:
            yield
        finally:
            self.warden().resume()

    def sh(self, script, sandbox=None, **options):
        return self.do(
            (sandbox or self.sandbox).run(["bash", "-ec", script], merge=True, **options)
        )

    def ok(self, script, sandbox=None, **options):
        result = self.sh(script, sandbox, **options)
        assert result.exit_code == 0, result.stdout.decode()
        return result.stdout.decode().strip()

    def host(self, script, cwd=None):
        """Runs unconfined, as the same user."""
        options = {"cwd": cwd or self.cwd, "text": True, "capture_output": True}
        result = self.call(subprocess.run, ["bash", "-ec", script], **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def repository(self, cwd=None):
        self.host("git init -qb main; echo one > file; git add file; git commit -qm one", cwd)


async def _settle():
    await asyncio.sleep(0.02)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
