"""`sessions view`, in a real browser."""

import shutil
import stat
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from conformance.model import bash, call, say
from harness_core.log import events
from harness_core.log.messages import Message, ToolCall
from harness_core.store.jsonl import JsonlStore

ATTACK = "</pre></title></script><img src=x onerror=\"document.title='run'\"><script>x</script>"
ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def browser(harness):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("the browser cannot be given a network namespace of its own")
    launcher = harness.root / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec {" ".join(ISOLATED)} {chromium} "$@"\n')
    launcher.chmod(0o700)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=launcher, args=QUIET)


@pytest.fixture
def view(harness, browser):
    page, trouble = browser.new_page(), []
    path = harness.root / "page.html"
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def open_page(session_id):
        done = harness.cli("sessions", "view", session_id, "-o", path)
        assert done.returncode == 0, done.stderr
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        page.goto(path.as_uri())
        assert trouble == []
        return page

    yield open_page
    page.close()


def test_text_from_anyone_stays_text_and_the_policy_would_stop_it_anyway(harness, view):
    harness.model.will(
        call("write", file_path="<b>.html", content=ATTACK),
        call("<i>tool", **{ATTACK: ATTACK}),
        bash("cat '<b>.html'; echo; cat '<b>.html'"),
        say(ATTACK, reasoning=ATTACK),
    )
    session = harness.session(instructions=ATTACK)
    session.prompt(ATTACK)

    page = view(session.id)

    assert page.title().startswith("</pre></title>")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    expect(page.locator(".entry.model samp")).to_have_text(ATTACK)
    expect(page.locator(".diff .added").last).to_contain_text(ATTACK)
    violated = page.evaluate("""() => new Promise((resolve) => {
        document.addEventListener("securitypolicyviolation", (e) => resolve(e.effectiveDirective));
        document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
    })""")
    assert violated == "script-src-elem"


def test_it_shows_diffs_permissions_plugins_and_children_and_filters_them(harness, view):
    harness.write("a.txt", "old\n")
    harness.model.will(
        call("read", file_path="a.txt"),
        call("edit", file_path="a.txt", old_string="old", new_string="new"),
        bash("true", sandbox_permissions="network", justification="To fetch a package"),
        call("subagent", prompt="Count the files"),
        say("There is one."),
        say("All done."),
    )
    session = harness.session()
    session.server.answer_permissions("reject_once")
    session.prompt("Update it", check="grep new a.txt")

    page = view(session.id)

    parent = page.locator("article").first
    expect(parent.locator("h2")).to_contain_text("Turn 1 end_turn5 steps")
    expect(parent.locator("aside", has_text="Step 2")).to_contain_text("10 in5 out")
    expect(page.locator(".diff .removed").last).to_have_text("-old")
    expect(page.locator(".entry.permission")).to_contain_text(["asked", "refused"])
    expect(page.locator(".entry.plugin", has_text="check/start")).to_contain_text("grep new a.txt")
    page.locator(".entry").get_by_role("link", name="Count the files").click()
    expect(page.locator("article:target .entry.model")).to_contain_text("There is one.")

    page.locator("nav").get_by_label("tool").uncheck()
    expect(page.locator(".entry.tool:visible")).to_have_count(0)
    page.get_by_label("Filter by text").fill("ALL done")
    expect(page.locator(".entry:visible")).to_have_count(1)
    parent.locator("svg a").nth(1).click()
    expect(page.locator(":target .diff")).to_be_in_viewport()


def test_what_compaction_hid_is_marked_and_linked(view, request):
    page = view(request.path.parents[1] / "store" / "version-1.jsonl.zstd")

    summary = page.locator(".entry.compaction", has_text="replaced by this summary")
    summary.locator("p a").first.click()
    expect(page.locator(":target em").first).to_contain_text("later hidden by")


def stored(harness, timed_payloads):
    log = [
        events.Event(seq, data.TYPE, time, data, "append" if hasattr(data, "message") else None)
        for seq, (time, data) in enumerate(timed_payloads)
    ]
    writer = JsonlStore(str(harness.home)).create(events.Header(1, "made", "/project", 0))
    writer.append(log)
    writer.close()
    return "made"


def test_a_crashed_turn_is_timed_to_the_crash_and_readable_on_a_narrow_screen(harness, view):
    asked = Message("assistant", "", calls=(ToolCall("c", "bash", "{}"),))
    begun = [(0, events.TurnStart(1)), (0, events.StepStart(1, 1))]
    harness.model.will(say("Back."))
    name = stored(harness, [*begun, (250, events.AssistantMessage(asked))])
    harness.cli("run", "--resume", name, "--cwd", harness.workspace, "Go on")

    page = view(name)

    expect(page.locator("h2").first).to_have_text("Turn 1 interrupted1 step · 250 ms")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.locator(".entry.tool.failed samp").bounding_box()["width"] > 150


def test_two_thousand_steps_can_be_reached_and_filtered(harness, view):
    payloads = [events.TurnStart(1)]
    for step in range(1, 2_001):
        asked = ToolCall(f"c{step}", "bash", f'{{"command": "cat part-{step}.txt"}}')
        payloads += [
            events.StepStart(1, step),
            events.AssistantMessage(Message("assistant", "Next.", calls=(asked,))),
            events.ToolResult(Message("tool", "a line of output\n" * 40, call_id=asked.id)),
            events.StepEnd(1, step),
        ]

    page = view(stored(harness, enumerate(payloads)))

    page.locator("svg a").nth(1_499).dispatch_event("click")
    expect(page.locator(":target", has_text="part-1500.txt")).to_be_in_viewport()
    page.get_by_label("Filter by text").fill("part-1999.")
    expect(page.locator(".step:not([hidden]) aside b")).to_have_text("Step 1999")
