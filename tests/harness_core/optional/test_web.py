"""Fetches go to a fake resolver and transport, so nothing is sent; searches go to loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from conformance.model import call, calls, say

FAKE_INTERNET = """
import asyncio, ipaddress, pathlib, httpx
from harness_core.api import SESSION_START, Plugin
from harness_core.optional.web import FETCHER, Fetcher

PUBLIC = "93.184.216.34"
rebinding = iter([PUBLIC])

async def resolve(host):
    if host == "rebind.test":
        return [next(rebinding, "127.0.0.1")]
    if host == "mixed.test":
        return [PUBLIC, "10.0.0.1"]
    return [PUBLIC] if host.endswith(".test") else [str(ipaddress.ip_address(host))]

async def endless():
    while True:
        yield b"x" * 65536

async def answer(request):
    with open("sent", "a") as sent:
        print(request.url, request.headers["host"], request.extensions["sni_hostname"], file=sent)
    path = request.url.path
    if path == "/slow":
        await asyncio.sleep(300)
    if path in ("/to", "/loop"):
        return httpx.Response(302, headers={"location": request.url.params.get("url", "/loop")})
    return {
        "/page": httpx.Response(200, html="<script>no</script><h1>Hi</h1><a href='/a'>link</a>"),
        "/latin": httpx.Response(
            404, content=b"caf\\xe9", headers={"content-type": "text/plain; charset=latin-1"}
        ),
        "/image": httpx.Response(200, content=b"png", headers={"content-type": "image/png"}),
        "/endless": httpx.Response(200, content=endless()),
    }[path]

async def attach(session):
    session.scope.provide(FETCHER, Fetcher(resolve, httpx.MockTransport(answer)))

PLUGIN = Plugin(lambda scope, config: scope.add(SESSION_START, attach))
"""


def web_session(harness, *options, config="", env=None):
    patch = harness.patch(f'[[rows]]\nid = "web"\nconfig = {{ {config} }}')
    return harness.session(*patch, *harness.plugin(FAKE_INTERNET), *options, env=env)


def results(harness, session, *asked):
    harness.model.will(calls(*asked), say("Done."))
    session.prompt()
    return harness.model.last_request.tool_results[-len(asked) :]


def fetch_all(harness, *urls, config=""):
    session = web_session(harness, "--network", config=config)
    return results(harness, session, *(call("web_fetch", url=url) for url in urls))


def sent(harness):
    path = harness.root / "sent"
    return path.read_text().splitlines() if path.exists() else []


def test_a_page_comes_as_text_from_the_address_that_was_checked(harness):
    page, latin = fetch_all(harness, "https://a.test/to?url=/page", "http://a.test:81/latin")

    assert page == "HTTP 200 https://a.test/page\n\n# Hi\n\n[link](/a)"
    assert latin == "HTTP 404 http://a.test:81/latin\n\ncafé"
    assert "https://93.184.216.34/page a.test a.test" in sent(harness)


def test_private_addresses_and_odd_urls_are_refused_with_nothing_sent(harness):
    hosts = ["127.0.0.1", "10.1.2.3", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "[::1]"]
    hosts += ["[fe80::1]", "[fd00::1]", "[::ffff:10.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]"]
    private = [f"http://{host}/page" for host in [*hosts, "[::10.0.0.1]", "mixed.test"]]
    odd = ["file:///etc/hostname", "http://me:pw@a.test/", "a.test", "http://a.test/" + "x" * 2_048]

    answers = fetch_all(harness, *private, *odd)

    assert ["private or local" in each for each in answers] == [True] * 14 + [False] * 4
    assert all("cannot fetch" in each for each in answers[14:])
    assert sent(harness) == []


def test_each_hop_is_checked_and_no_redirect_leaves_the_site(harness):
    rebound, away, loop = fetch_all(
        harness,
        "http://rebind.test/to?url=/page",
        "http://a.test/to?url=http://10.0.0.1/page",
        "http://a.test/loop",
    )

    assert "private or local" in rebound
    assert "redirects to another site" in away
    assert "more than 5 redirects" in loop
    assert not any("34/page" in line or line.startswith("http://10.") for line in sent(harness))


def test_binary_endless_and_slow_answers_are_bounded_errors(harness):
    urls = [f"http://a.test/{path}" for path in ("image", "endless", "slow")]
    image, endless, slow = fetch_all(harness, *urls, config="seconds = 2")
    assert ("not text" in image, "5,000,000" in endless, "in 2 s" in slow) == (True, True, True)


def test_with_the_network_off_each_fetch_asks_and_cancel_reaches_it(harness):
    session = web_session(harness)
    session.server.answer_permissions("reject_once")
    assert "refused" in results(harness, session, call("web_fetch", url="http://a.test/page"))[0]
    assert sent(harness) == []

    session.server.answer_permissions("allow_once")
    harness.model.will(call("web_fetch", url="http://a.test/slow"))
    prompt = session.start_prompt()
    harness.wait_until(lambda: sent(harness))
    session.cancel()

    assert session.wait(prompt, timeout=5)["stopReason"] == "cancelled"
    kinds = [each["params"]["toolCall"]["kind"] for each in session.server.permission_requests]
    assert kinds == ["fetch", "fetch"]


class Engines(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        params = parse_qs(url.query)
        hit = {"url": "https://hit.test/", "title": params["q"][0]}
        if url.path == "/search" and params["format"] == ["json"]:
            body = {"results": [hit | {"content": "by searxng"}]}
        elif self.headers["x-subscription-token"] == "hunter2":
            body = {"web": {"results": [hit | {"description": "by brave"}]}}
        else:
            return self.send_error(401)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("config", "key", "expected"),
    [
        ('searxng_url = "URL",', None, "a&b=c #d\nhttps://hit.test/\nby searxng"),
        ("", "hunter2\n", "a&b=c #d\nhttps://hit.test/\nby brave"),
        ('searxng_url = "URL", search = "brave",', "hunter2", "by brave"),
        ('searxng_url = "URL",', "hunter2", "several search providers"),
        ('searxng_url = "URL", search = "brave",', None, "'brave' is not available"),
        ("", None, "no search provider is available"),
        ("", "wrong", "HTTP 401"),
    ],
)
def test_search_uses_the_named_or_the_only_provider(harness, config, key, expected):
    with ThreadingHTTPServer(("127.0.0.1", 0), Engines) as engines:
        threading.Thread(target=engines.serve_forever, args=(0.01,), daemon=True).start()
        config = f'{config} brave_url = "URL/brave"'
        config = config.replace("URL", f"http://127.0.0.1:{engines.server_port}")
        session = web_session(harness, "--network", config=config, env={"BRAVE_API_KEY": key})

        (found,) = results(harness, session, call("web_search", query="a&b=c #d"))
        engines.shutdown()

    assert expected in found
    assert "hunter2" not in json.dumps(session.events())
