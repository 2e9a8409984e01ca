"""TLS, proxies and kept-alive connections, all on loopback."""

import base64
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
import trustme

from conformance.driver import RpcError
from conformance.model import ScriptedModel, cut, fail, held, say, stall
from harness_core.providers.network import parse_url
from harness_core.providers.proxy_variables import proxy_for

EVENTS = b'data: {"choices": [{"delta": {"content": "Hi."}}]}\n\ndata: [DONE]\n\n'
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"content-length: %d\r\n\r\n%s" % (len(EVENTS), EVENTS)
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(EVENTS), EVENTS)


@contextmanager
def listening(converse):
    """A server that gives each connection's socket to `converse`. Yields its address."""

    def handle(connection, *_):
        with suppress(ConnectionError):
            converse(connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)):
            raise ConnectionError
        head += byte
    return head


def read_request(connection):
    length = read_head(connection).lower().partition(b"content-length:")[2].split()[0]
    connection.recv(int(length), socket.MSG_WAITALL)


@contextmanager
def proxy_to(model, heads):
    def relay(client):
        heads.append(head := read_head(client))
        with socket.create_connection(("127.0.0.1", urlsplit(model.url).port)) as upstream:
            if head.startswith(b"CONNECT"):
                client.sendall(OK + b"\r\n")
            else:
                upstream.sendall(head)
            other = {client: upstream, upstream: client}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    with listening(relay) as address:
        yield address


@pytest.fixture
def secure(harness):
    """A model on https. `authority` is the file that makes it trusted."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    with ScriptedModel(ssl=context) as model:
        model.respond = lambda request: say("Hi.")
        model.authority = harness.root / "authorities" / "ours.pem"
        model.authority.parent.mkdir()
        authority.cert_pem.write_to_path(model.authority)
        harness.env["ACP_HARNESS_BASE_URL"] = model.url
        yield model


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"])
def test_a_private_authority_is_trusted_through_its_variable(providers, secure, variable):
    subprocess.run(["openssl", "rehash", secure.authority.parent], check=True)
    path = secure.authority.parent if variable.endswith("DIR") else secure.authority
    server = providers.serve(env={variable: path})

    assert [server.new_session().prompt()["finalMessage"] for _ in range(2)] == ["Hi."] * 2
    assert secure.connections_accepted == 1


def test_a_cut_or_cancelled_https_stream_leaves_the_next_unharmed(providers, secure):
    secure.will(cut("Lost"), stall("So"))
    session = providers.session(env={"SSL_CERT_FILE": secure.authority})
    prompt = session.start_prompt()
    stalled = secure.wait_for_requests(2)[1]
    session.cancel()

    assert session.wait(prompt)["stopReason"] == "cancelled" and stalled.abandoned.wait(10)
    session.prompt()
    assert (session.text, session.server.stderr_text) == ("Hi.", "")


def test_https_to_a_plain_server_suggests_http(providers):
    def complain(connection):
        connection.recv(1 << 16)
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with listening(complain) as address:
        failure = providers.session("--base-url", f"https://{address}").failure()

    assert "try http://" in failure.message and not failure.data["retryable"]


def test_an_untrusted_certificate_gets_no_key_and_no_retry(providers, secure):
    wrong_name = secure.url.replace("localhost", "127.0.0.1")
    trusting = {"SSL_CERT_FILE": secure.authority}
    for session in providers.session(), providers.session("--base-url", wrong_name, env=trusting):
        failure = session.failure()

        assert "not trusted" in failure.message and "SSL_CERT_FILE" in failure.message
        assert not failure.data["retryable"] and not secure.requests


def test_a_missing_certificate_file_is_named(providers, secure):
    with pytest.raises(RpcError, match="SSL_CERT_FILE names /nowhere"):
        providers.session(env={"SSL_CERT_FILE": "/nowhere"})


def test_https_is_tunnelled_through_a_proxy_with_its_password(providers, secure):
    heads = []
    with proxy_to(secure, heads) as proxy:
        env = {"HTTPS_PROXY": f"http://me:hush@{proxy}", "SSL_CERT_FILE": secure.authority}
        secure.will(say("Hi."), fail(400, "hush"), stall("So"))
        session = providers.session(env=env)

        assert session.prompt()["finalMessage"] == "Hi."
        message = session.failure().message
        assert f"through the proxy http://{proxy}" in message and "hush" not in message
        prompt = session.start_prompt()
        stalled = secure.wait_for_requests(3)[2]
        session.cancel()
        assert session.wait(prompt)["stopReason"] == "cancelled" and stalled.abandoned.wait(10)
    (head,) = heads
    assert head.startswith(b"CONNECT localhost:") and base64.b64encode(b"me:hush") in head
    assert providers.key.encode() not in head


@pytest.mark.parametrize(
    ("variable", "exempt", "used"),
    [("http_proxy", None, 1), ("ALL_PROXY", None, 1), ("HTTP_PROXY", "127.0.0.1", 0)],
)
def test_plain_http_follows_the_proxy_variables(providers, harness, variable, exempt, used):
    heads = []
    harness.model.will(say("Hi."))
    with proxy_to(harness.model, heads) as proxy:
        providers.session(env={variable: proxy, "NO_PROXY": exempt}).prompt()

    assert len(heads) == used


def test_a_proxy_that_refuses_is_named(providers, secure):
    def refuse(client):
        read_head(client)
        client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")

    with listening(refuse) as proxy:
        failure = providers.session(env={"HTTPS_PROXY": proxy}).failure()

    assert "407" in failure.message and "password" in failure.message
    assert not failure.data["retryable"]


def test_a_socks_proxy_that_speaks_something_else_is_named(providers):
    def hang_up(client):
        client.recv(1 << 16)

    with listening(hang_up) as proxy:
        env = {"ALL_PROXY": f"socks5://{proxy}"}
        failure = providers.session(env=env, retry={"attempts": 1}).failure()

    assert failure.data["kind"] == "provider" and f"socks5://{proxy}" in failure.message


@pytest.mark.parametrize(
    ("exempt", "url", "direct"),
    [
        ("*", "http://model.test", True),
        ("a.test, .Model.test", "http://api.model.test", True),
        ("*.model.test", "http://model.test", True),
        ("model.test", "http://mymodel.test", False),
        ("model.test:8000", "http://model.test:8000", True),
        ("model.test:8000", "http://model.test", False),
        ("192.0.2.0/24", "http://192.0.2.7", True),
        ("192.0.2.0/30", "http://192.0.2.7", False),
        ("[2001:db8::1]", "http://[2001:db8::1]", True),
        ("", "http://localhost:11434", True),
    ],
)
def test_no_proxy_is_read_in_its_usual_forms(monkeypatch, exempt, url, direct):
    monkeypatch.setattr(os, "environ", {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": exempt})

    assert (proxy_for(parse_url(url)) is None) == direct


def test_a_kept_connection_that_went_stale_costs_no_attempt(providers):
    def answer_once(connection):
        read_request(connection)
        connection.sendall(SIZED)
        read_request(connection)

    with listening(answer_once) as address:
        session = providers.session("--base-url", f"http://{address}", retry={"attempts": 1})

        assert [session.prompt()["finalMessage"] for _ in range(3)] == ["Hi."] * 3


def test_any_http_framing_is_read_and_what_is_not_http_is_named(providers):
    def answer(connection):
        read_request(connection)
        connection.sendall(response)
        if lingers:
            connection.recv(1)

    with listening(answer) as address:
        session = providers.session("--base-url", f"http://{address}", retry={"attempts": 1})
        for response, lingers, problem in [  # noqa: B007
            (b"HTTP/1.0 200 OK\r\n\r\n" + EVENTS, False, None),
            (b"HTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n" + SIZED, False, None),
            (SIZED + b"HTTP/1.1 408 Request Timeout\r\n\r\n", True, None),
            (CHUNKED, False, None),
            (CHUNKED, True, None),
            (b"", False, "closed before the response ended"),
            (b"SSH-2.0-OpenSSH\r\n", True, "not HTTP"),
            (OK + b"x: " + b"y" * (3 << 20), True, "headers are over 1 MiB"),
        ]:
            if problem:
                assert problem in session.failure().message
            else:
                assert session.prompt()["finalMessage"] == "Hi.", response


def test_hundreds_of_streams_run_at_once_and_their_connections_are_used_again(providers, harness):
    server, release = providers.serve(), threading.Event()
    harness.model.respond = lambda request: held(say(request.last_user_text, deltas=3), release)
    sessions = [server.new_session() for _ in range(150)]
    with ExitStack() as at_end:
        at_end.callback(release.set)
        prompts = [session.start_prompt(session.id) for session in sessions]
        harness.model.wait_for_requests(150)

    for session, prompt in zip(sessions, prompts, strict=True):
        assert session.wait(prompt)["finalMessage"] == session.id
    server.new_session().prompt()
    assert harness.model.connections_accepted == 150


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        (
            " HTTPS://Bücher.test:443/a b/é?k=%2F#x\n",
            "https://xn--bcher-kva.test/a%20b/%C3%A9?k=%2F",
        ),
        ("http://me:p%40ss@[::1]:8000/v1", "http://[::1]:8000/v1"),
        ("http://a.test/v1\r\nx: y", None),
        ("http://a b/", None),
        ("http://faß.test/", None),
        ("http://a..test/", None),
        ("http://a.test:0/", None),
        ("http://a.test:65536/", None),
        ("http://[::1/", None),
        ("http://a.test/\udcff", None),
        ("localhost:8000/v1", None),
    ],
)
def test_an_address_is_made_fit_to_send_or_refused(text, sent):
    url = parse_url(text)

    assert (url and url.origin + url.target) == sent
