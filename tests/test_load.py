"""Many sessions at once, and many in a row."""

import fcntl
import resource
from collections import Counter

import psutil
import pytest

from conformance.model import bash, say

USUAL_OPEN_FILES = 1024
BATCH = 20
# The allocator settles by about 2 MB, however many sessions follow.
MEMORY_SLACK = 3_000_000


def run_the_prompt_as_a_command(model):
    def respond(request):
        model.requests.clear()
        last = request.messages[-1]
        return say(last.text) if last.role == "tool" else bash(last.text)

    model.respond = respond


@pytest.fixture
def limit_open_files():
    """Sets this process's soft limit, which a child inherits; by default to the most allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda limit=hard: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_500_sessions_run_commands_at_once_under_the_usual_file_limit(harness, limit_open_files):
    run_the_prompt_as_a_command(harness.model)
    limit_open_files(USUAL_OPEN_FILES)
    server = harness.serve()
    limit_open_files()
    sessions = [server.new_session() for _ in range(500)]

    # Each command waits on a lock that this test holds, so all 500 are running at one time.
    with harness.write("gate", "").open() as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        prompts = [
            session.start_prompt(f": > started-{n}; flock --shared gate echo through-$(({n}))-")
            for n, session in enumerate(sessions)
        ]
        harness.wait_until(lambda: len(list(harness.workspace.glob("started-*"))) == 500, 100)

    for n, (session, prompt) in enumerate(zip(sessions, prompts, strict=True)):
        assert session.wait(prompt, 60)["stopReason"] == "end_turn"
        assert f"through-{n}-" in session.text


def use_and_close(server, count):
    for _ in range(count // BATCH):
        sessions = [server.new_session() for _ in range(BATCH)]
        prompts = [
            session.start_prompt('echo ran > "$TMPDIR/note"; cat "$TMPDIR/note"')
            for session in sessions
        ]
        for session, prompt in zip(sessions, prompts, strict=True):
            assert session.wait(prompt)["stopReason"] == "end_turn"
            assert session.text.strip() == "ran"
            session.close()
        server.frames.clear()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [1000, pytest.param(5000, marks=pytest.mark.heavy)])
def test_closed_sessions_leave_nothing_behind(harness, count):
    run_the_prompt_as_a_command(harness.model)
    (temp := harness.root / "temp").mkdir()
    server = harness.serve(env={"TMPDIR": temp})
    process = psutil.Process(server.pid)

    def held():
        return Counter(
            descriptors=process.num_fds(),
            threads=process.num_threads(),
            processes=len(process.children(recursive=True)),
            temp_files=len(list(temp.rglob("*"))),
        )

    use_and_close(server, 200)
    before, memory_before = held(), process.memory_info().rss
    use_and_close(server, count)

    # Pools of connections and threads follow the load, up to one for each session of a batch.
    pooled = Counter(descriptors=BATCH, threads=BATCH)
    harness.wait_until(lambda: held() <= before + pooled)
    growth = process.memory_info().rss - memory_before
    print(f"before {dict(before)}, after {dict(held())}, memory {memory_before:,} + {growth:,}")
    assert growth < MEMORY_SLACK
