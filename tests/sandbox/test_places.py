"""/tmp, hidden files, shared memory and another user's checkout, with and without namespaces."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from sandbox import SandboxUnavailable, backends, layout, memory, owner
from tests.sandbox.kernels import NOBODY, Kernel
from tests.sandbox.world import SECRET, python

DOCKER, OLD_DOCKER = Kernel(refuses="unshare"), Kernel(2, "unshare", user=os.geteuid() == 0)
ORDINARY = Kernel(user=os.geteuid() == 0)
with_mounts = pytest.mark.parametrize("kernel", [Kernel(), Kernel(abi=0)], ids=str)
with_landlock = pytest.mark.parametrize("kernel", [Kernel(), DOCKER, OLD_DOCKER], ids=str)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
root_kernels = pytest.mark.parametrize("kernel", [Kernel(), DOCKER, Kernel(2, "mount")], ids=str)


@with_mounts
@pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
def test_tmp_is_the_sessions_own_for_commands_and_file_tools_alike(world, mode):
    with tempfile.NamedTemporaryFile(dir="/tmp") as hosts:
        box = world.open(mode=mode)
        assert world.probe(mode=mode).tmp == "private"
        with pytest.raises(FileNotFoundError):
            world.do(box.stat(hosts.name))
        world.do(box.write_file(hosts.name, b"ours"))
        world.do(box.stop())
        assert world.ok(f"cat {hosts.name}", box.derive(world.policy(network=True))) == "ours"
        assert world.sh(f"cat {hosts.name}", world.open()).exit_code == 1
        assert Path(hosts.name).read_text() == ""
    assert world.sh("touch ../beside", box).exit_code == 1
    assert world.sh("touch inside", box).exit_code == (mode == "read-only")


@pytest.fixture
def in_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@with_mounts
def test_a_workspace_in_tmp_leaves_the_rest_of_tmp_private(world, in_tmp):
    (cwd := in_tmp / "work").mkdir()
    readable = (str(world.write(in_tmp / "file")),)
    assert world.probe(cwd=cwd, readable=readable).tmp == "private"
    box = world.open(cwd=cwd, readable=readable)
    world.ok("env -i mktemp; touch inside; cat ../file", box)
    assert world.sh("touch ../beside", box).exit_code == 1


@pytest.mark.parametrize("kernel", [Kernel(), Kernel(2), DOCKER], ids=str)
@pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
@pytest.mark.parametrize("made", ["before", "in mid-session"])
def test_a_hosts_pipe_in_a_readable_folder_cannot_be_written(world, in_tmp, mode, made):
    cwd, readable = in_tmp / "work", in_tmp / "readable"
    pipes = [readable / "deep/pipe", world.system / "pipe", cwd / "pipe"]
    for pipe in pipes:
        pipe.parent.mkdir(parents=True, exist_ok=True)
    settings = {"cwd": cwd, "mode": mode, "readable": (str(readable), str(world.system))}
    box, written = world.open(**settings), []
    if made == "in mid-session":
        world.ok("true", box)
    for pipe in pipes:
        os.mkfifo(pipe)
    for pipe in pipes:
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
            world.sh(f"echo x > {pipe}", box)
            written.append(reader.read())
    assert written == [b"", b"", b"" if mode == "read-only" else b"x\n"]
    report = world.probe(**settings)
    assert "no-tmp" in report.gaps
    assert (report.enforcement == "full") == (report.gaps == ("no-tmp",))


def test_a_pipe_in_tmp_that_is_itself_readable_cannot_be_written(world, in_tmp):
    os.mkfifo(pipe := in_tmp / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        world.sh(f"echo x > {pipe}", world.open(readable=(str(pipe),)))
        assert reader.read() == b""


@with_mounts
def test_the_folder_behind_tmp_cannot_be_swapped_for_a_hidden_one(world):
    world.write(world.home / "secret")
    world.sh(f"cd $TMPDIR/..; mv slash-tmp old || rm -r slash-tmp; ln -sT {world.home} slash-tmp")
    assert "secret" not in world.ok("ls /tmp", world.sandbox.derive(world.policy()))


@pytest.mark.parametrize("kernel", [Kernel(), DOCKER], ids=str)
def test_a_writable_tmp_is_the_hosts(world):
    settings = {"writable": ("/tmp",), "hidden": ()}
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        patch.delenv("HOME")  # without mounts, nothing can be hidden in a writable folder
        patch.delenv("TMPDIR")
        assert world.probe(**settings).tmp == "shared"
        world.ok(f"touch {folder}/made", world.open(**settings))
        assert os.listdir(folder) == ["made"]


@with_landlock
def test_git_works_beside_an_included_file_that_it_may_not_read(world):
    world.repository()
    included = world.write(world.temp / "credentials", f"[http]\n\textraheader = {SECRET}\n")
    world.host(f"git config 'includeIf.gitdir:{world.cwd}/.git.path' {included}")
    assert SECRET in world.host("git config --list")
    assert SECRET not in world.ok("git commit --allow-empty -m x; git config --list")


@with_landlock
def test_a_hidden_config_above_the_workspace_is_absent_however_it_is_sought(world):
    config, project = world.write(world.home / ".yarnrc"), world.folder("home/project")
    world.hand_over()
    code = f"""
import os
for path in ({str(config)!r}, "../.yarnrc"):
    assert not os.access(path, os.F_OK) and not os.path.exists(path)
    try:
        exit(open(path).read())
    except FileNotFoundError:
        pass
assert os.path.isdir("..") and open("/etc/../etc/passwd").read()"""
    world.ok(python(code), world.open(cwd=project))


SEGMENTS = """
import ctypes, errno
c = ctypes.CDLL(None, use_errno=True)
c.shmat.restype = ctypes.POINTER(ctypes.c_char)
KEY, CREATE, EXCLUSIVE, REMOVE = 4711, 0o1600, 0o2000, 0
"""


@pytest.mark.parametrize("kernel", [Kernel(), ORDINARY, DOCKER, OLD_DOCKER], ids=str)
def test_system_v_memory_is_shared_within_a_session_and_ends_with_it(world):
    def run(code, sandbox=None):
        return world.ok(python(SEGMENTS + code), sandbox)

    made = run("id = c.shmget(KEY, 4321, CREATE); c.shmat(id, None, 0)[0] = b'x'; print(id)")
    run("assert c.shmat(c.shmget(KEY, 0, 0), None, 0)[0] == b'x'")
    run("assert c.shmget(KEY, 1, CREATE | EXCLUSIVE) < 0 and ctypes.get_errno() == errno.EEXIST")
    run(f"assert c.shmget(KEY, 0, 0) < 0 and c.shmctl({made}, REMOVE, None) < 0", world.open())
    run(f"c.shmat({made}, None, 0); c.shmctl({made}, REMOVE, None); assert c.shmget(KEY, 0, 0) < 0")
    left = run("print(c.shmget(KEY, 4321, CREATE))")

    world.do(world.sandbox.aclose())
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    assert (left, "4321") not in [(row[1], row[3]) for row in rows]


@with_landlock
def test_a_segment_whose_mode_was_cleared_still_ends_with_the_session(world):
    code = """
id, status, STAT, SET = c.shmget(0, 4322, CREATE), ctypes.create_string_buffer(256), 2, 1
assert c.shmctl(id, STAT, status) == 0
status[20:22] = bytes(2)  # its mode
assert c.shmctl(id, SET, status) == 0
print(id)"""
    made = world.ok(python(SEGMENTS + code))
    world.do(world.sandbox.aclose())
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    if left := (made, "4322") in [(row[1], row[3]) for row in rows]:
        subprocess.run(["ipcrm", "-m", made], check=True)
    assert not left


@pytest.mark.parametrize("kernel", [Kernel(), ORDINARY, DOCKER, OLD_DOCKER], ids=str)
def test_shared_memory_is_bounded(world, monkeypatch):
    monkeypatch.setattr(backends, "shared_memory_limit", lambda: 1 << 20)
    code = "assert c.shmget(0, 600_000, CREATE) >= 0 > c.shmget(0, 600_000, CREATE)"
    world.ok(python(SEGMENTS + code))
    if not world.kernel.refuses:  # without mounts, /dev/shm is kept on disk
        assert b"No space" in world.sh("head -c 2M /dev/zero > /dev/shm/big").stdout


def test_the_bound_follows_the_tightest_cgroup(monkeypatch):
    files = {
        "/proc/self/cgroup": ["0::/jobs/mine"],
        "/sys/fs/cgroup/jobs/mine/memory.max": ["max"],
        "/sys/fs/cgroup/jobs/memory.max": ["600000000"],
    }
    monkeypatch.setattr(memory, "_lines", lambda path: files.get(path, []))
    assert memory.shared_memory_limit.__wrapped__() == 150_000_000


@pytest.mark.parametrize("kernel", [Kernel(), DOCKER, Kernel(abi=0)], ids=str)
def test_commands_are_the_first_to_die_when_memory_runs_out(world):
    score = "/proc/self/oom_score_adj"
    assert world.ok(f"echo 0 2>/dev/null > {score} || true; cat {score}").endswith("1000")
    assert world.ok(f"cat {score}", world.open(mode="danger-full-access")) == "1000"


@pytest.fixture
def checkout(world):
    """Another user's repository, and a toolchain in a home that only root can enter."""
    world.repository()
    world.write(world.home / ".cargo/bin/tool", "#!/bin/sh\necho ran").chmod(0o755)
    world.write(world.home / ".ssh/key")
    world.write(world.system / "roots").chmod(0o600)
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", world.cwd], check=True)
    for folder, mode in {world.root: 0o755, world.home: 0o700, world.cwd: 0o700}.items():
        folder.chmod(mode)


@as_root
@root_kernels
@pytest.mark.usefixtures("checkout")
def test_root_works_in_another_users_checkout_as_that_user(world, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    world.do(world.sandbox.write_file("new/written", b"x"))
    world.ok("echo two > file; mktemp; mkdir -p ~/.cache/x; git add .; git commit -qm two")
    own = "from socket import *; s = create_server(('', 0)); create_connection(s.getsockname())"
    world.ok(python(f"{own}; u = create_server('u', family=1); socket(1).connect('u')"))
    for secret in (world.home / ".ssh/key", world.system / "roots"):
        assert world.sh(f"cat {secret}").exit_code == 1

    report, ran = world.probe(), world.sh("~/.cargo/bin/tool").stdout == b"ran\n"
    assert ran == (not world.kernel.refuses)
    assert (f"{world.home}/.cargo/bin" in report.out_of_reach) == (not ran)
    assert ("no-root-toolchains" in report.gaps) == bool(report.out_of_reach)
    world.do(world.sandbox.aclose())
    assert [path for path in world.cwd.rglob("*") if path.lstat().st_uid != NOBODY] == []
    assert not list(world.temp.glob("*/*"))


@as_root
@root_kernels
@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize("has_account", [True, False])
def test_the_owners_home_and_private_folders_stay_closed(world, monkeypatch, has_account):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr(layout, "_SHARED", ("/dev",))  # so that the world stands for any place
    home = world.folder("system/homes/owner")
    accounts = {NOBODY: str(home)} if has_account else {}
    monkeypatch.setattr(owner, "account_home", lambda uid: accounts.get(uid, ""))
    monkeypatch.setattr(owner, "_HOMES", str(world.neighbour if has_account else home.parent))
    private, public = world.folder("private"), world.folder("public")
    for folder, mode in {home: 0o755, private: 0o700, public: 0o755}.items():
        world.write(folder / "file")
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)
        folder.chmod(mode)
    box = world.open(readable=())
    read = [f for f in (home, private, public) if not world.sh(f"cat {f}/file", box).exit_code]
    assert read == [public]
    assert "owners-files" in world.probe().gaps
    world.ok(f"cat {private}/file", world.open(readable=(str(private),)))


@as_root
@pytest.mark.parametrize("kernel", [DOCKER], ids=str)
@pytest.mark.usefixtures("checkout")
def test_root_is_told_at_once_if_the_owner_cannot_reach_its_checkout(world):
    world.root.chmod(0o700)
    with pytest.raises(SandboxUnavailable, match=f"cannot enter {world.root}"):
        world.probe()
