"""Allowed hosts are reached, through the user's proxy if there is one; the others are named."""

import asyncio
import base64
import os
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conformance.model import call, say
from sandbox import Refusal, proxy_request
from tests.sandbox.kernels import NOBODY, Kernel
from tests.sandbox.world import SECRET, python

everywhere = pytest.mark.parametrize("kernel", [Kernel(), Kernel(refuses="unshare")], ids=str)
CURL = "curl --silent --show-error --fail"


class Handler(BaseHTTPRequestHandler):
    """An origin; and a proxy, whose tunnels lead back to itself."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.requestline, self.headers["Proxy-Authorization"]))
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        text = f"{self.headers['Host']} {len(body)}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
        self.close_connection = False

    def do_POST(self):
        self.do_GET()
        self.close_connection = True

    def do_CONNECT(self):
        self.server.seen.append((self.requestline, self.headers["Proxy-Authorization"]))
        self.send_response(403 if "banned" in self.path else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Every name under .test leads to it, and no other name is looked up."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    real = socket.getaddrinfo

    def look_up(host, *rest, **options):
        assert host.endswith(".test") or host in ("127.0.0.1", "localhost")
        return real("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def through_the_proxy(request):
    return python(
        "import os, socket; port = int(os.environ['http_proxy'].rpartition(':')[2]);"
        "s = socket.create_connection(('127.0.0.1', port));"
        f"s.sendall({request!r}); print(s.recv(999).decode())"
    )


@everywhere
def test_an_allowed_host_is_reached_and_any_other_is_named(world, server):
    box = world.open(hosts=("*.Good.test",), ports=(server.port,))
    address = f"a.good.test:{server.port}"
    assert world.ok(f"{CURL} http://{address}/x?y", box) == f"{address} 0"
    assert world.ok(f"{CURL} --proxytunnel http://{address}", box) == f"{address} 0"
    upload = f"head -c 3000000 /dev/zero | {CURL} --data-binary @- http://{address}"
    assert world.ok(upload, box) == f"{address} 3000000"
    assert server.seen[0] == ("GET /x?y HTTP/1.1", None)
    assert box.refusals() == []

    world.ok(f"{CURL} http://good.test.bad.test | cat; git ls-remote https://b.test/r | cat", box)
    assert box.refusals() == [Refusal.of_host("b.test"), Refusal.of_host("good.test.bad.test")]
    assert box.refusals() == [] and len(server.seen) == 3


def test_no_name_leads_to_a_closed_port_of_the_host(world, server):
    box = world.open(hosts=("*",))
    for host in ("a.test", "localhost", "never-looked-up.localhost", "127.0.0.1"):
        assert "403" in world.sh(f"{CURL} --noproxy '' {host}:{server.port}", box).stdout.decode()
    assert server.seen == []


@everywhere
def test_a_closed_local_port_is_no_denial(world, server):
    for box in (world.open(), world.open(hosts=("a.test",))):
        failed = world.sh(f"{CURL} localhost:{server.port}", box)
        assert failed.exit_code and box.refusals(failed.stdout.decode()) == []


def test_the_users_proxy_is_used_and_its_password_stays_outside(world, server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:{SECRET}@127.0.0.1:{server.port}")
    monkeypatch.setenv("HTTPS_PROXY", f"me:{SECRET}@127.0.0.1:{server.port}")
    monkeypatch.setenv("no_proxy", "near.test")
    box = world.open(hosts=("far.test", "near.test", "banned.test"), ports=(server.port,))

    world.ok(f"{CURL} far.test/a; {CURL} -p far.test/b; {CURL} near.test:{server.port}/c", box)

    login = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    assert [(line.removesuffix(" HTTP/1.1"), given) for line, given in server.seen] == [
        ("GET http://far.test/a", login),
        ("CONNECT far.test:80", login),
        ("GET /b", None),
        ("GET /c", None),
    ]
    assert SECRET not in world.ok("env", box)

    second = b"GET http://other.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n"
    for first in (b"GET http://far.test/", b"CONNECT banned.test:443"):
        world.ok(through_the_proxy(first + b" HTTP/1.1\r\nHost: x\r\n\r\n" + second), box)
    assert len(server.seen) == 6 and "other.test" not in str(server.seen)


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        (b"GET http://a.test@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "400"),
        (b"CONNECT a.test:99999 HTTP/1.1\r\nHost: a.test\r\n\r\n", "400"),
        (b"CONNECT <b>.a.test:1 HTTP/1.1\r\nHost: a.test\r\n\r\n", "400"),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", "400"),
    ],
)
def test_a_bad_request_is_answered_and_names_no_host(world, server, request_text, status):
    box = world.open(hosts=("*a.test",))
    assert world.ok(through_the_proxy(request_text), box).split()[1] == status
    assert box.refusals() == []


def test_a_host_that_never_answers_is_said_to_have_timed_out(world, server, monkeypatch):
    monkeypatch.setattr(proxy_request, "_OPENING_SECONDS", 0.2)
    monkeypatch.setattr(proxy_request, "_open", lambda *_: asyncio.Event().wait())
    box = world.open(hosts=("a.test",), ports=(server.port,))
    assert world.ok(f"curl --silent a.test:{server.port}", box) == "no connection: timed out"


@pytest.mark.parametrize(
    ("command", "host"),
    [("npx --yes prettier", "registry.npmjs.org"), ("python3 -m pip install x", "pypi.org")],
)
def test_offline_a_package_manager_fails_and_the_model_is_told_why(harness, command, host):
    if not shutil.which(command.split()[0]):
        pytest.skip("it is not installed")
    done = harness.cli("sandbox", "--", f"{command} 2>&1 | tail -1")
    assert f"the sandbox denied network access to {host} (--allow-host {host}" in done.stderr


def test_a_host_that_is_no_name_is_refused(harness):
    done = harness.cli("sandbox", "--allow-host", "https://pypi.org", "--", "true")
    assert done.returncode == 2 and "is no host" in done.stderr


def test_the_parent_can_tell_a_refused_host_from_a_guess(harness):
    session = harness.session("--allow-host", "good.test")
    commands = (f"{CURL} http://bad.test | tail -1", "mkdir ~/notes")
    harness.model.will(*(call("bash", command=command) for command in commands), say("Done."))

    fact, guess = session.prompt()["denials"]

    assert (fact["reason"], fact.get("inferred", False)) == ("network access to bad.test", False)
    assert guess["inferred"] is True
    told = harness.model.last_request.tool_results[0]
    assert "denied network access to bad.test; keep to good.test" in told


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@everywhere
def test_the_proxy_serves_the_owner_of_the_checkout_and_no_other_user(world, server):
    world.root.chmod(0o755)
    os.chown(world.cwd, NOBODY, NOBODY)
    box = world.open(hosts=("a.test",), ports=(server.port,))
    address = f"a.test:{server.port}"
    proxy = world.ok(f"{CURL} {address} >/dev/null; echo $http_proxy", box)
    argv = ["curl", "--silent", "--proxy", proxy, address]
    stranger = subprocess.run(argv, user=NOBODY - 1, capture_output=True, text=True, env={})
    assert "another user's" in stranger.stdout and len(server.seen) == 1
