"""File operations go through the keeper, so they are refused exactly where commands are."""

import errno
import os

import pytest

from sandbox import is_denial
from tests.sandbox.kernels import Kernel
from tests.sandbox.world import SECRET

everywhere = pytest.mark.parametrize(
    "kernel",
    [Kernel(), Kernel(1, "unshare"), Kernel(refuses="mount", user=True), Kernel(abi=0)],
    ids=str,
)


def failure(world, operation):
    with pytest.raises(OSError) as caught:
        world.do(operation)
    return caught.value


@everywhere
def test_files_are_written_read_listed_and_removed(world):
    box, name, data = world.sandbox, os.fsdecode(b"caf\xe9"), os.urandom(1_000_000)
    written = world.do(box.write_file(f"a/b/{name}", data))
    now = world.do(box.stat(f"{world.cwd}/a/b/{name}"))
    assert (written.st_ino, written.st_ctime_ns) == (now.st_ino, now.st_ctime_ns)
    with open(world.do(box.open(f"a/b/{name}", os.O_RDONLY)), "rb") as file:
        assert file.read() == data
    assert world.do(box.listdir("a/b")) == [name]
    world.do(box.remove(f"a/b/{name}"))
    assert world.do(box.listdir("a/b")) == []


@everywhere
def test_what_a_command_may_not_touch_is_denied_alike(world):
    box = world.sandbox
    secrets = [world.write(folder / "key") for folder in (world.home, world.state, world.neighbour)]
    outside = world.write(world.system / "file")
    (world.cwd / "in").symlink_to(secrets[0])
    (world.cwd / "out").symlink_to(outside)
    world.hand_over()
    for path in (*secrets, "in", "../neighbour/key"):
        assert is_denial(failure(world, box.open(str(path), os.O_RDONLY))), path
    for path in (*secrets, outside, "out", world.system / "new/file"):
        assert is_denial(failure(world, box.write_file(str(path), b"x"))), path
    assert is_denial(failure(world, box.listdir(str(world.neighbour))))
    assert is_denial(failure(world, box.remove(str(outside))))
    assert [path.read_text() for path in (*secrets, outside)] == [SECRET] * 4
    assert os.listdir(world.system) == ["file"]


def test_a_write_keeps_the_mode_and_the_link_and_is_never_seen_half_done(world):
    script = world.write(world.cwd / "real/script", "old")
    script.chmod(0o751)
    (world.cwd / "link").symlink_to("real/script")
    (world.cwd / "dangling").symlink_to("real/later")
    with script.open() as reader:
        world.do(world.sandbox.write_file("link", b"new"))
        assert reader.read() == "old"
    world.do(world.sandbox.write_file("dangling", b"made"))
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o751)
    assert (world.cwd / "link").is_symlink()
    assert (world.cwd / "real/later").read_text() == "made"


@everywhere
def test_ordinary_failures_are_not_called_denials(world):
    box = world.sandbox
    world.host("mkfifo fifo; mkdir folder; ln -s loop loop; echo old > locked; chmod 444 locked")
    for operation, number in [
        (box.stat("absent"), errno.ENOENT),
        (box.stat(f"{box.tmpdir}/absent"), errno.ENOENT),
        (box.stat("a\0b"), errno.EINVAL),
        (box.open("fifo", os.O_WRONLY), errno.ENXIO),
        (box.write_file("fifo", b""), errno.EINVAL),
        (box.write_file("folder", b""), errno.EISDIR),
        (box.write_file("loop", b""), errno.ELOOP),
        (box.write_file("locked/x", b""), errno.ENOTDIR),
        (box.write_file("x" * 5000, b""), errno.ENAMETOOLONG),
        (box.write_file("", b""), errno.ENOENT),
        (box.write_file("locked", b""), errno.EACCES),
    ]:
        error = failure(world, operation)
        assert (error.errno, is_denial(error)) == (number, False)
    os.close(world.do(box.open("fifo", os.O_RDONLY)))
    assert sorted(world.do(box.listdir("."))) == ["fifo", "folder", "locked", "loop"]


def test_a_whole_file_is_read_only_if_it_is_regular_and_within_the_limit(world):
    box, data = world.sandbox, os.urandom(1_000_000)
    (world.cwd / "big").write_bytes(data)
    assert world.do(box.read_file("big", len(data))) == data
    assert failure(world, box.read_file("big", len(data) - 1)).errno == errno.EFBIG
    assert failure(world, box.read_file("/proc/self/status", 10)).errno == errno.EFBIG
    assert failure(world, box.read_file(".", 10)).errno == errno.EISDIR
    assert failure(world, box.read_file("/dev/zero", 10)).errno == errno.EINVAL
