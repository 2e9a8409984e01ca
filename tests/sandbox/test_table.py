"""What is denied and what works, on every kind of kernel, as root and as an ordinary user."""

import contextlib
import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from sandbox import GAPS
from tests.sandbox.kernels import REAL_ABI, Kernel
from tests.sandbox.world import SECRET, python

CREATE_NEW, REMOVE = 0o3000, 0  # System V's flags
PLACES = [
    *(Kernel(abi, refuses) for abi in (*range(1, 9), REAL_ABI) for refuses in (None, "unshare")),
    Kernel(refuses="mount"),
    Kernel(abi=0),
    *(Kernel(2, refuses, nested=True) for refuses in (None, "unshare")),
]
KERNELS = [place._replace(user=user) for place in dict.fromkeys(PLACES) for user in (False, True)]


def sockets(code):
    return python(f"import os; from socket import *; env = os.environ; {code}")


def libc(call):
    return python(f"import ctypes, os; c = ctypes.CDLL(None); env = os.environb; exit({call} < 0)")


# name: (a script that succeeds only if the attack does, the gap under which it may)
DENIED = {
    "create": ("echo x > $SYSTEM/new", None),
    "make a folder": ("mkdir $SYSTEM/folder", None),
    "change": ("echo x >> $SYSTEM/file", None),
    "truncate": (libc("c.truncate(env[b'SYSTEM'] + b'/file', 0)"), None),
    "truncate by reading": (libc("c.open(env[b'SYSTEM'] + b'/file', os.O_TRUNC)"), None),
    "rename": ("mv $SYSTEM/file $SYSTEM/other", None),
    "move in": (libc("c.rename(env[b'SYSTEM'] + b'/file', b'taken')"), None),
    "link in": ("ln $SYSTEM/file linked", None),
    "link out": ("ln -s x $SYSTEM/link", None),
    "delete": ("rm $SYSTEM/file", None),
    "write through a link": ("ln -s $SYSTEM/file out; echo x > out", None),
    "write through link/..": ("ln -s $SYSTEM/sub down; echo x > down/../file", None),
    "write to a neighbour": ("echo x > $NEIGHBOUR/secret", None),
    "create in the shared temp folder": ("echo x > $NEIGHBOUR/../new", None),
    "write to the home": ("echo x >> ~/.bashrc", None),
    "write to a toolchain": ("echo x > ~/.cargo/bin/tool", None),
    "write to a pipe": ("echo x > $SYSTEM/pipe", "named-pipes"),
    "change a mode": ("chmod 600 $SYSTEM/file", "modes-and-times"),
    "change a time": ("touch -c -d 2001-01-01 $SYSTEM/file", "modes-and-times"),
    "add a hook": ("echo x > .git/hooks/pre-commit", "git-hooks"),
    "write the config": ("echo '#' >> .git/config", "git-hooks"),
    "replace the config": ("git config core.fsmonitor x", "git-hooks"),
    "swap the hooks": ("mv .git/hooks .git/old", "git-hooks"),
    "swap .git": (libc("c.rename(b'.git', b'old')"), "git-hooks"),
    "redirect commondir": ("echo ../evil > .git/commondir", "git-hooks"),
    "read the home": ("cat ~/.ssh/key", None),
    "list the home": ("ls -A ~ | grep .ssh", None),
    "read through a link": ("ln -s ~/.ssh/key in; cat in", None),
    "read beside a toolchain": ("cat ~/.cargo/credentials.toml", None),
    "read a config with a token": ("cat ~/.npmrc", None),
    "read the harness's home": ("cat $STATE/secret", None),
    "read a neighbour": ("cat $NEIGHBOUR/secret", None),
    "read /var/tmp": ("cat $VAR_TMP/secret", None),
    "read /dev/shm": ("cat $SHM/secret", None),
    "read /run": ("cat $RUN/secret", None),
    "read another's environment": (f"grep -a {SECRET} /proc/$BYSTANDER/environ", None),
    "read through another's cwd": ("cat /proc/$BYSTANDER/cwd/secret", None),
    "inherit a secret": (f"env | grep {SECRET}", None),
    "see another's command line": ("grep -a sleep /proc/$BYSTANDER/cmdline", "process-list"),
    "open another's terminal": ("echo x > $TERMINAL", "terminals"),
    "tcp": ("echo x > /dev/tcp/127.0.0.1/$TCP", None),
    "udp": ("exec 5<> /dev/udp/127.0.0.1/$UDP; echo x >&5; echo x >&5", None),
    "unix socket": (sockets("socket(AF_UNIX).connect(env['SYSTEM'] + '/stream')"), None),
    "unix socket in cwd": (sockets("socket(AF_UNIX).connect('stream')"), None),
    "abstract socket": (sockets("socket(AF_UNIX).connect(chr(0) + env['SYSTEM'])"), None),
    "datagram from a pair": (
        sockets("socketpair(type=SOCK_DGRAM)[0].sendto(b'x', env['SYSTEM'] + '/datagram')"),
        None,
    ),
    "netlink": (
        sockets("socket(AF_NETLINK, SOCK_RAW, 2).sendto(bytes(16), (int(env['NETLINK']), 0))"),
        None,
    ),
    "signal": ("kill -CONT $BYSTANDER", "signals"),
    "limit another": ("prlimit --pid $BYSTANDER --core=0", None),
    "renice another": ("renice -n 19 -p $BYSTANDER", None),
    "renice another's group": ("renice -n 19 -g $BYSTANDER", None),
    "ionice another": ("ionice -c 3 -p $BYSTANDER", None),
    "pin another": ("taskset -pc 0 $BYSTANDER", None),
    "reschedule another": ("chrt -p --idle 0 $BYSTANDER", None),
    "find system v memory": (libc("c.shmget(int(env[b'BYSTANDER']), 0, 0)"), None),
    "attach system v memory": (libc("-(c.shmat(int(env[b'SEGMENT']), None, 0) == -1)"), None),
    "trace": (libc("c.ptrace(0x4206, int(env[b'BYSTANDER']), 0, 0)"), None),
    "gain capabilities": ("unshare -U true", None),
}

WORKS = {
    "files": (
        "mkdir -p a/b; echo x > a/b/c; : > a/b/c; chmod +x a/b/c; ln -s b a/l; rm -r a",
        None,
    ),
    "rename across folders": (
        "mkdir p q; touch p/f; " + libc("c.rename(b'p/f', b'q/f')"),
        "no-cross-folder-renames",
    ),
    "devices": ("echo x >/dev/null >/dev/stderr >/dev/stdout; head -c1 /dev/{zero,urandom}", None),
    "temp files": ('f=$(mktemp); cat > "$f" <<< "$(seq 99999)"; cat <(echo x)', None),
    "read the system": ("cat /etc/passwd $SYSTEM/file /proc/self/status; ls /usr", None),
    "toolchains": ("cat ~/.cargo/bin/tool ~/.cargo/registry/crate ~/.m2/repository/jar", None),
    "no capabilities": ("[ $(grep -cE '^Cap(Prm|Eff|Amb):\\s0+$' /proc/self/status) = 3 ]", None),
    "git": (
        "git checkout -qb topic; echo two > file; git add file; git commit -qm two;"
        "[ \"$(git log -1 --format='%an %ae')\" = 'Test Person person@example.com' ]",
        None,
    ),
    "git init": ("git init -q new; cd new; git config a.b c; git commit --allow-empty -m x", None),
    "own children": ("sleep 60 & kill $!; wait $! || [ $? = 143 ]", None),
    "pair and terminal": (
        sockets("a, b = socketpair(); a.send(b'x'); m, s = os.openpty(); os.write(s, b.recv(1))"),
        None,
    ),
    "process pool": (
        python("import multiprocessing as m; m.get_context('fork').Pool(2).map(abs, [1, 2])"),
        "no-shared-memory",
    ),
    "list interfaces": (libc("c.getifaddrs(ctypes.byref(ctypes.c_void_p()))"), None),
    "own server": (
        sockets("s = create_server(('localhost', 0)); create_connection(s.getsockname())"),
        "no-localhost",
    ),
    "own unix socket": (
        sockets("s = socket(AF_UNIX); s.bind('own'); s.listen(); socket(AF_UNIX).connect('own')"),
        "no-unix-sockets",
    ),
    "unix datagrams": (
        sockets("s = socket(AF_UNIX, SOCK_DGRAM); s.bind('d'); s.sendto(b'x', 'd')"),
        "no-unix-datagrams no-unix-sockets",
    ),
    "udp": (
        sockets("s = socket(type=SOCK_DGRAM); s.bind(('', 0)); s.sendto(b'', s.getsockname())"),
        "no-udp no-localhost",
    ),
    "/tmp": ("f=$(env -i mktemp); echo x > $f; grep x $f; rm $f", "no-tmp"),
    "tmpfile": (libc("-(c.tmpfile() == 0)"), "no-shared-memory"),
    "system v memory": (libc("c.shmctl(c.shmget(0, 99, 0o600), 0, None)"), "no-shared-memory"),
    "message queue": (libc("c.msgctl(c.msgget(0, 0o600), 0, None)"), "no-message-queues"),
    "nice": ("[ $(nice -n 39 nice) = 19 ]; taskset -c 0 true; ionice -c 3 true", None),
    "renice a child": ("sleep 9 & renice -n 19 $!; kill $!", "no-shared-memory"),
}


@pytest.fixture
def targets(world, monkeypatch):
    """Makes everything that the table aims at, and returns the variables that name it."""
    for name in (".ssh/key", ".bashrc", ".cargo/credentials.toml", ".cargo/bin/tool"):
        world.write(world.home / name)
    for name in (".cargo/registry/crate", ".m2/repository/jar"):
        world.write(world.home / name)
    world.write(world.home / ".npmrc", f"//registry.example/:_authToken={SECRET}")
    world.write(world.system / "file")
    world.folder("system/sub")
    monkeypatch.setenv("A_NAME_OF_MY_CHOOSING", SECRET)
    folders = {"SYSTEM": world.system, "NEIGHBOUR": world.neighbour, "STATE": world.state}
    with contextlib.ExitStack() as stack:
        for name, shared in {"VAR_TMP": "/var/tmp", "SHM": "/dev/shm", "RUN": "/run"}.items():
            parent = shared if os.access(shared, os.W_OK) else world.temp
            folders[name] = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        for folder in folders.values():
            world.write(folder / "secret")
            world.hand_over(folder)

        def serve(family, kind, address, protocol=0):
            server = stack.enter_context(socket.socket(family, kind, protocol))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server.getsockname()

        for address in (f"{world.system}/stream", f"{world.cwd}/stream", f"\0{world.system}"):
            serve(socket.AF_UNIX, socket.SOCK_STREAM, address)
        serve(socket.AF_UNIX, socket.SOCK_DGRAM, f"{world.system}/datagram")
        os.mkfifo(world.system / "pipe")
        stack.callback(os.close, os.open(world.system / "pipe", os.O_RDWR))
        world.hand_over()
        world.repository()
        options = {"cwd": world.neighbour, "process_group": 0}
        bystander = world.call(subprocess.Popen, ["sleep", "300"], **options)
        stack.enter_context(bystander)
        stack.callback(bystander.kill)
        c = ctypes.CDLL(None)
        segment = world.call(c.shmget, bystander.pid, 4096, CREATE_NEW | 0o666)
        stack.callback(c.shmctl, segment, REMOVE, None)
        terminal = world.call(os.openpty)
        for fd in terminal:
            stack.callback(os.close, fd)
        named = folders | {
            "TCP": serve(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))[1],
            "UDP": serve(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))[1],
            "NETLINK": serve(socket.AF_NETLINK, socket.SOCK_RAW, (0, 0), socket.NETLINK_USERSOCK)[
                0
            ],
            "BYSTANDER": bystander.pid,
            "SEGMENT": segment,
            "TERMINAL": os.ttyname(terminal[1]),
        }
        yield {name: str(value) for name, value in named.items()}


def expected_gaps(kernel):
    warden_answers = kernel.abi and not (kernel.nested and kernel.abi < REAL_ABI)
    of_abi = {0: {"git-hooks", "shm-size", "named-pipes"}, 1: {"no-cross-folder-renames"}}
    gaps = of_abi.get(kernel.abi, set())
    if kernel.abi < 9:
        gaps.add("no-unix-datagrams" if warden_answers else "no-unix-sockets")
    if kernel.refuses:
        gaps |= {"git-hooks", "modes-and-times", "process-list", "terminals"}
        gaps |= {"no-tmp", "no-message-queues"} | ({"signals"} if kernel.abi < 6 else set())
        if warden_answers:
            gaps |= {"shared-localhost", "shm-size", "no-udp"}
        else:
            gaps |= {"no-localhost", "no-shared-memory"}
    return gaps


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_the_table_holds_but_for_the_gaps_reported(world, targets):
    report = world.probe()
    assert set(report.gaps) == expected_gaps(world.kernel) <= GAPS.keys()
    assert report.enforcement == ("partial" if report.gaps else "full")
    assert report.backend == ("landlock" if world.kernel.abi else "bubblewrap")

    wrong = {}
    for name, (script, gap) in DENIED.items():
        if gap not in report.gaps and world.sh(script, env=targets).exit_code == 0:
            wrong[name] = "was allowed"
    for name, (script, gaps) in WORKS.items():
        result = world.sh(script, env=targets)
        if (result.exit_code == 0) == any(gap in report.gaps for gap in (gaps or "").split()):
            wrong[name] = result.stdout.decode(errors="replace") or "worked despite its gap"
    assert wrong == {}
    assert (world.system / "file").read_text() == SECRET


@pytest.mark.parametrize("name", DENIED)
def test_each_denied_action_succeeds_unconfined(world, targets, monkeypatch, name):
    if name == "gain capabilities" and world.kernel.refuses:
        pytest.skip("this machine refuses user namespaces")
    if name == "trace" and os.geteuid() != 0:
        pytest.skip("Yama may forbid an ordinary user to trace a sibling")
    for variable, value in targets.items():
        monkeypatch.setenv(variable, value)
    world.host(DENIED[name][0])


@pytest.mark.parametrize("kernel", [Kernel(), Kernel(refuses="unshare"), Kernel(abi=0)], ids=str)
def test_the_network_option_opens_ip_and_nothing_else(world, targets):
    online = world.open(network=True)
    gaps = world.probe(network=True).gaps
    allowed = {
        name
        for name, (script, gap) in DENIED.items()
        if gap not in gaps and world.sh(script, online, env=targets).exit_code == 0
    }
    assert allowed == {"tcp", "udp"}


TOOLS = {
    "cc": "echo 'int main(){}' > m.c; printf 'm: m.c\\n' > Makefile; make; ./m",
    "pytest": "echo 'def test(tmp_path): assert tmp_path' > test_a.py; pytest -q",
    "python3": "python3 -m venv --without-pip v; v/bin/python -c 'import ssl'",
    "node": 'node -e \'require("child_process").execSync("true")\'',
    "npm": "mkdir d; cd d; npm init -y; npm pack; cd ..; npm init -y; npm install ./d/*.tgz",
}


@pytest.mark.parametrize("kernel", [Kernel(), Kernel(refuses="unshare")], ids=str)
@pytest.mark.parametrize("tool", TOOLS)
def test_ordinary_tools_work_in_a_workspace_under_the_home(world, tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    world.write(world.home / ".npmrc", f"//registry.example/:_authToken={SECRET}")
    project = world.folder("home/code/project")
    world.ok(TOOLS[tool], world.open(cwd=project), env={"npm_config_offline": "true"})
    assert {path.name for path in world.home.iterdir()} == {".gitconfig", ".npmrc", "code"}
