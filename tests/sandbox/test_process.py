"""Commands: their output, their end, and that none outlives its sandbox."""

import asyncio
import concurrent.futures
import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Coroutine

import psutil
import pytest

from sandbox import Sandbox, SandboxBroken, keeper
from tests.sandbox.kernels import Kernel
from tests.sandbox.world import eventually, sleepers, unique_seconds

everywhere = pytest.mark.parametrize(
    "kernel", [Kernel(), Kernel(refuses="unshare"), Kernel(2, "mount"), Kernel(abi=0)], ids=str
)
FULL_ACCESS = "danger-full-access"


def test_a_command_gets_its_input_and_gives_both_streams_and_its_status(world):
    data = os.urandom(300_000)
    argv = ["sh", "-c", 'cat; printf "$A$1" >&2; exit 3', "sh", ""]
    result = world.do(world.sandbox.run(argv, stdin=data, env={"A": "é"}, keep=len(data)))
    assert (result.stdout, result.stderr) == (data, "é".encode())
    assert (result.exit_code, result.signal, result.timed_out) == (3, None, False)


def test_input_is_empty_by_default_and_need_not_be_read(world):
    assert world.ok("cat; echo end") == "end"
    assert world.ok("echo unread", stdin=bytes(5_000_000)) == "unread"


def test_commands_that_cannot_start_raise_the_systems_error(world):
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        world.do(world.sandbox.run(["no-such-program"]))
    for argument, number in {"a\0b": errno.EINVAL, "x" * 3_000_000: errno.E2BIG}.items():
        with pytest.raises(OSError) as caught:
            world.do(world.sandbox.run(["echo", argument]))
        assert caught.value.errno == number
    world.write(world.cwd / "bin/mine", "#!/bin/sh\necho found").chmod(0o755)
    assert world.do(world.sandbox.run(["mine"], env={"PATH": "bin"})).stdout == b"found\n"


def test_commands_inherit_no_descriptor_blocked_signal_or_raised_limit(world, monkeypatch):
    monkeypatch.setattr(keeper, "OPEN_FILES", 333)
    with open(os.devnull) as leak:
        os.set_inheritable(leak.fileno(), True)
        assert world.ok("ls /proc/$$/fd; ulimit -Sn").split() == ["0", "1", "2", "333"]
    assert world.sh("yes | head -1; echo ${PIPESTATUS[0]}").stdout == b"y\n141\n"
    assert world.sh("kill -USR1 $$").signal == signal.SIGUSR1


def test_a_timeout_is_reported_apart_from_the_status(world):
    result = world.sh("trap 'echo bye; exit 0' TERM; sleep 60 & wait", timeout=0.5)
    assert (result.timed_out, result.exit_code, result.stdout) == (True, 0, b"bye\n")


def test_cancelling_kills_a_group_that_ignores_sigterm(world):
    seconds = unique_seconds()
    running = world.start(world.sandbox.run(["sh", "-c", f"trap '' TERM; sleep {seconds} & wait"]))
    eventually(lambda: sleepers(seconds))
    running.cancel()
    eventually(lambda: not sleepers(seconds), seconds=3)
    assert world.ok("echo next") == "next"


@everywhere
def test_a_timeout_also_reaches_children_that_made_their_own_group(world):
    seconds = unique_seconds()
    assert world.sh(f"timeout 600 sleep {seconds}; echo after", timeout=0.3).timed_out
    eventually(lambda: not sleepers(seconds), seconds=3)


def test_cancelling_at_any_moment_leaves_no_process_or_descriptor(world):
    seconds = unique_seconds()
    world.probe()
    time.sleep(0.1)
    before = psutil.Process().num_fds()

    async def cancel_after(turns):
        sandbox = Sandbox(world.policy())
        if turns % 2:
            await sandbox.stat(".")
        uses = (sandbox.run(["sleep", seconds], stdin=b"x"), sandbox.write_file("f", b"x"))
        tasks = [asyncio.create_task(use) for use in uses]
        for _ in range(turns * turns):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert set(await sandbox.listdir(".")) <= {"f"}
        await asyncio.to_thread(eventually, lambda: not sleepers(seconds))
        await sandbox.aclose()

    for turns in range(24):
        world.do(cancel_after(turns))
    eventually(lambda: psutil.Process().num_fds() <= before)


class CancelledAt(Coroutine):
    """Cancels its task at one of the places where the coroutine waits, counted from 0."""

    def __init__(self, step, coroutine):
        self.steps_left, self.coroutine = step, coroutine

    def send(self, value):
        awaited = self.coroutine.send(value)
        if self.steps_left == 0:
            asyncio.current_task().cancel()
        self.steps_left -= 1
        return awaited

    def throw(self, error):
        return self.coroutine.throw(error)

    def __await__(self):
        raise NotImplementedError


@everywhere
@pytest.mark.parametrize("then", ["used again", "closed"])
def test_a_cancel_at_each_step_of_the_start_spoils_no_sandbox(world, then):
    async def cancel_at(step):
        """Returns whether the start had that many steps."""
        sandbox = world.open()
        try:
            await asyncio.create_task(CancelledAt(step, sandbox.spawn(["true"], stdin=True)))
            return False
        except asyncio.CancelledError:
            return True
        finally:
            if then == "used again":
                await sandbox.stat(".")
            await sandbox.aclose()

    def watched():
        return set(asyncio.get_running_loop()._selector.get_map())

    world.probe()
    eventually(lambda: not psutil.Process().children())
    before, step = world.call(watched), 0
    while world.do(cancel_at(step)):
        assert world.call(watched) == before  # or the next socket of that number is never heard
        step += 1
    assert step > 2


def test_a_forked_program_can_use_a_sandbox_as_its_parent_did(world):
    code = f"""
import asyncio, os, time
from sandbox import *
async def use():
    await asyncio.wait_for((sandbox := Sandbox({world.policy()!r})).run(["true"]), 10)
    await sandbox.aclose()
asyncio.run(use())
time.sleep(0.1)  # for its threads to fall idle
if not os.fork():
    asyncio.run(use())
    print("done")
else:
    os.wait()"""
    assert world.call(subprocess.check_output, [sys.executable, "-c", code]) == b"done\n"


def test_a_flood_keeps_its_end_and_all_of_it_is_passed_on(world):
    whole, pieces = "".join(f"{n}\n" for n in range(1, 100_001)).encode(), []
    result = world.sh("seq 100000", keep=100, on_output=pieces.append)
    assert (result.stdout, result.dropped) == (whole[-100:], len(whole) - 100)
    assert b"".join(pieces) == whole


def test_an_endless_flood_is_bounded_and_starves_nobody(world):
    flood = world.start(world.sandbox.run(["yes"], timeout=1))
    assert world.ok("echo meanwhile") == "meanwhile"
    assert len(flood.result().stdout) == 64_000


def test_a_background_server_may_keep_printing_and_a_later_command_can_stop_it(world):
    pid = world.ok(
        "(until [ -e go ]; do sleep .01; done; seq 30000; touch on; exec sleep 60) & echo $!"
    )
    world.ok("touch go")
    eventually((world.cwd / "on").exists)
    world.ok(f"kill {pid}")


def test_a_spawned_process_converses_and_can_be_stopped_unread(world):
    async def story():
        cat = await world.sandbox.spawn(["cat"], stdin=True)
        cat.stdin.write(b"hello\n")
        assert await cat.stdout.readline() == b"hello\n"
        cat.stdin.close()
        assert (await cat.wait(), await cat.stderr.read()) == (0, b"")

        flood = await world.sandbox.spawn(["yes"], merge=True)
        await flood.stdout.readline()
        await flood.kill()
        assert await flood.wait() == -signal.SIGTERM
        assert set(await flood.stdout.read()) <= set(b"y\n")

    world.do(story())


def test_killing_a_job_whose_shell_has_gone_stops_what_it_left(world):
    seconds = unique_seconds()
    job = world.do(world.sandbox.spawn(["sh", "-c", f"sleep {seconds} &"]))
    assert world.do(job.wait()) == 0
    eventually(lambda: sleepers(seconds))
    world.do(job.kill())
    eventually(lambda: not sleepers(seconds))


@everywhere
@pytest.mark.parametrize("mode", ["workspace-write", FULL_ACCESS])
def test_nothing_outlives_the_session(world, mode):
    seconds = unique_seconds()
    sandbox = world.open(mode=mode)
    stubborn = "mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a; trap '' TERM HUP"
    assert (
        world.ok(f"{stubborn}; setsid sh -c 'setsid sleep {seconds} & wait' & echo ok", sandbox)
        == "ok"
    )
    job = world.do(sandbox.derive(sandbox.policy).spawn(["sleep", seconds]))
    eventually(lambda: len(sleepers(seconds)) == 2)

    world.do(sandbox.aclose())

    assert not sleepers(seconds)
    assert world.do(job.wait()) == -signal.SIGKILL
    assert not os.path.exists(os.path.dirname(sandbox.tmpdir))
    with pytest.raises(SandboxBroken, match="closed"):
        world.sh("true", sandbox)


@everywhere
@pytest.mark.parametrize("mode", ["workspace-write", FULL_ACCESS])
@pytest.mark.parametrize("stuck", [False, True])
def test_nothing_outlives_a_server_killed_in_mid_command(world, mode, stuck):
    seconds = unique_seconds()
    script = f"setsid sleep {seconds} & sleep {seconds}"
    code = (
        "import asyncio; from sandbox import *;"
        f"wider = Sandbox({world.policy()!r}).derive({world.policy(mode=mode)!r});"
        f"asyncio.run(wider.run(['sh', '-c', {script!r}]))"
    )
    with world.call(subprocess.Popen, [sys.executable, "-c", code]) as server:
        try:
            eventually(lambda: len(sleepers(seconds)) == 2)
            if stuck:
                parents = sleepers(seconds)[0].parents()
                next(parent for parent in parents if parent.name() == "acp-keeper").suspend()
        finally:
            server.kill()
    eventually(lambda: not sleepers(seconds) and not list(world.temp.glob("*/*")), seconds=3)


@everywhere
def test_no_command_can_break_the_keeper_or_pass_for_its_failure(world):
    world.ok("echo kept > $TMPDIR/note")
    for attack in (
        "kill -KILL $PPID",
        "kill -STOP $PPID",
        "prlimit --pid $PPID --nofile=0",
        "echo x > /proc/$PPID/fd/3",
        "echo x >&3",
        "kill -KILL 0",
    ):
        world.sh(attack)
    assert world.sh("echo 'Landlock: Function not implemented'; exit 125").exit_code == 125
    assert world.ok("cat $TMPDIR/note") == "kept"


@everywhere
@pytest.mark.parametrize("victim", ["keeper", "warden"])
def test_a_keeper_that_dies_is_an_error_and_the_next_use_starts_another(world, victim):
    if victim == "warden" and not world.kernel.abi:
        pytest.skip("bubblewrap stands between the warden and the keeper")
    seconds = unique_seconds()
    script = f"echo kept > $TMPDIR/note; exec sleep {seconds}"
    running = world.start(world.sandbox.run(["sh", "-c", script]))
    eventually(lambda: sleepers(seconds))
    [command] = sleepers(seconds)
    command.parents()[victim == "warden"].kill()

    with pytest.raises(SandboxBroken, match="died"):
        running.result(10)
    assert world.ok("cat $TMPDIR/note") == "kept"
    if victim == "warden" and world.kernel.refuses:
        command.kill()  # with no PID namespace, only the warden could have
    eventually(lambda: not sleepers(seconds))


def test_sessions_at_once_are_apart_and_give_back_their_descriptors_and_processes(world):
    me = psutil.Process()
    world.probe()
    eventually(lambda: not me.children())
    before = me.num_fds()
    sandboxes = [world.open() for _ in range(100)]

    uses = [world.start(box.run(["mktemp"])) for box in sandboxes for _ in range(2)]
    assert {use.result(60).exit_code for use in uses} == {0}
    assert len(me.children()) == 100
    eventually(lambda: me.num_fds() <= before + 300)  # a keeper, a proxy and its relay each
    assert world.sh(f"cat {sandboxes[1].tmpdir}/*", sandboxes[0]).exit_code == 1

    concurrent.futures.wait([world.start(box.aclose()) for box in sandboxes])
    assert me.num_fds() <= before
    assert not me.children()


@everywhere
@pytest.mark.parametrize("with_earlier_job", [False, True])
def test_stopping_ends_what_is_new_and_spares_what_ran_before(world, with_earlier_job):
    old, new = unique_seconds(), unique_seconds()
    world.ok("echo kept > $TMPDIR/note")
    if with_earlier_job:
        world.ok(f"(until [ -e go ]; do sleep .01; done; sleep {old}; true) &")
    earlier = world.do(world.sandbox.running())
    assert bool(earlier) == with_earlier_job
    world.ok(f"touch go; setsid sh -c 'setsid sleep {new} &' & sleep {new} &")
    world.do(world.sandbox.derive(world.policy()).spawn(["sleep", new]))
    eventually(lambda: (len(sleepers(new)), len(sleepers(old))) == (3, with_earlier_job))

    world.do(world.sandbox.stop(sparing=earlier))

    assert (len(sleepers(new)), len(sleepers(old))) == (0, with_earlier_job)
    assert world.ok("cat $TMPDIR/note") == "kept"
