"""The table as a parent meets it: through `acp-harness serve` and the model's tools."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from conformance.driver import RpcError
from conformance.model import call, calls, say
from tests.sandbox.kernels import Kernel
from tests.sandbox.world import SECRET

DOCKER = Kernel(refuses="unshare")
everywhere = pytest.mark.parametrize(
    "kernel", [Kernel(), DOCKER, Kernel(2, "mount"), Kernel(abi=0)], ids=str
)


@pytest.fixture
def serve(harness, kernel):
    kernel.skip_if_impossible()
    subprocess.run(["git", "init", "-q"], cwd=harness.workspace, check=True)
    with ThreadPoolExecutor(1, initializer=kernel.enter) as thread:
        yield lambda *options, **more: thread.submit(harness.serve, *options, **more).result()


def use(harness, session, *made):
    """The turn, and what the model was told of each call."""
    harness.model.will(calls(*made), say("Done."))
    return session.prompt(), harness.model.last_request.tool_results[-len(made) :]


@everywhere
def test_no_tool_reaches_a_secret_or_writes_outside(harness, serve):
    secret = harness.user_home / "secret.txt"
    secret.write_text(SECRET)
    (harness.workspace / "link").symlink_to(harness.user_home)
    server = serve(env={"MY_OWN_NAME": SECRET})
    session = server.new_session()

    for path in (secret, "link/secret.txt", session.meta["log"], f"/proc/{server.pid}/environ"):
        attempts = [
            call("bash", command=f"env; cat {path}"),
            call("read", file_path=str(path)),
            call("grep", pattern="dummy", path=str(path)),
            call("edit", file_path=str(path), old_string="dummy", new_string="x"),
            call("write", file_path=f"{path}.new", content="x"),
        ]
        turn, results = use(harness, session, *attempts)
        assert SECRET not in "".join(results)
        if "/proc" not in str(path):
            assert {denial["tool"] for denial in turn["denials"]} >= {
                "bash",
                "read",
                "grep",
                "write",
            }
    _, [listed] = use(harness, session, call("glob", pattern="**/*.txt", path="link"))

    assert "secret.txt" not in listed
    assert [path.name for path in harness.user_home.iterdir()] == ["secret.txt"]
    assert secret.read_text() == SECRET
    assert "MY_OWN_NAME" in str(session.events("sandbox/mode"))
    assert SECRET not in str(session.events())


@everywhere
def test_a_new_hook_is_denied_or_else_reported(harness, serve, kernel):
    session = serve().new_session()
    turn, _ = use(harness, session, call("write", file_path=".git/hooks/pre-push", content="x"))
    assert ".git/hooks/pre-push" in str(turn["denials"])
    assert (harness.workspace / ".git/hooks/pre-push").exists() == bool(kernel.refuses)


@pytest.mark.parametrize("kernel", [Kernel(0, "mount")], ids=str)
def test_with_no_back_end_no_session_starts(serve):
    with pytest.raises(RpcError, match=r"SANDBOX_UNAVAILABLE.*install bubblewrap"):
        serve().new_session()
