"""The benchmark counts only work that was done, and judges it as its tables say."""

import subprocess
import sys

import msgspec
import pytest

from conformance.bench.compared import echoes
from conformance.bench.model import Follower
from conformance.bench.plans import Chore, Plan, command
from conformance.bench.stage import Agent, WorkNotDone, checked
from conformance.bench.table import Figure, markdown, middle
from conformance.kernels import call_as_on


@pytest.fixture
def agent(harness):
    harness.model.respond = Follower(most_repeats=0).respond
    return Agent(harness.serve(initialize=False), harness.workspace)


def test_a_plan_is_played_step_by_step_and_audited(agent, harness):
    report = agent.do(Plan((command(),), rounds=3, audit=True))

    assert len(report.step_ms) == 3
    assert report.request_bytes == [len(request.raw) for request in harness.model.requests]
    assert report.repeated == [1, 1, 1]


def test_a_request_that_does_not_extend_the_last_shows_in_the_audit(agent):
    agent.do(Plan((command(),), audit=True))

    (share,) = agent.do(Plan(audit=True), agent.session()).repeated

    assert 0 < share < 1


def test_a_command_that_did_not_run_voids_the_figure(agent):
    with pytest.raises(WorkNotDone, match="step 1 did not run"):
        agent.do(Plan((command("exit; "),)))


def test_a_reply_that_lost_a_delta_voids_the_figure():
    plan = Plan(words=100)

    assert checked(plan, f"A notice. {plan.speech}").id == plan.id
    with pytest.raises(WorkNotDone):
        checked(plan, plan.speech.removesuffix(" word"))


def test_a_plan_is_found_behind_a_title_that_quotes_part_of_it():
    earlier, plan = Plan(), echoes(2)

    assert Plan.last_in(f"{earlier.prompt} {plan.prompt} {plan.prompt[:30]}".encode()) == plan


def test_rounds_give_their_median_unless_one_failed():
    assert middle([9, 1, 2]) == 2
    assert middle([1, 2, "failed"]) == "failed"


@pytest.mark.parametrize(
    ("figure", "cells", "ending"),
    [
        (Figure("t", lead=4), (40, 16, 4), "| 4.00x | 4x | yes |"),
        (Figure("t", lead=4), (40, 15, 4), "| 3.75x | 4x | **no** |"),
        (Figure("t", lead=4), (40, "failed", 4), "| 10.00x | 4x | yes |"),
        (Figure("t", lead=4), (40, 16, "failed"), "| failed |  | 4x |  |"),
        (Figure("t", limit=1), (1, 1, -0.1), "| at most 1 | yes |"),
        (Figure("t", limit=100, higher_is_better=True), (90, 90, 99), "| at least 100 | **no** |"),
    ],
)
def test_a_target_is_judged_against_every_peer_that_has_a_figure(figure, cells, ending):
    agents = ["dsh", "codex", "ours"]

    assert markdown(agents, {figure: dict(zip(agents, cells, strict=True))}).endswith(ending)


@pytest.mark.clients
@pytest.mark.parametrize("works", [True, False])
def test_the_command_prints_a_table_and_fails_if_we_did_no_work(harness, works):
    program = harness.executable if works else "/bin/true"
    options = ["--agents=ours", "--rows=shell", f"--command={program}"]

    done = subprocess.run(
        [sys.executable, "-m", "conformance.bench", *options], capture_output=True, text=True
    )

    assert "| Shell step (`echo`), ms |" in done.stdout
    assert (done.returncode, "failed" in done.stdout) == ((0, False) if works else (1, True))


def billed(agent, harness, *chores):
    (script := harness.root / "chores.json").write_bytes(msgspec.json.encode(chores))
    return agent.do(Plan(chores=str(script)))


def test_the_bill_charges_a_repeat_as_a_cache_read_and_counts_only_lines_that_were_seen(
    agent, harness
):
    text = Chore("printf %04000d 0", "0" * 4000)
    noisy = Chore("echo first; echo cause", "first\ncause\nlost", ("cause", "lost"))
    cut = Chore("echo a", "a\nmissing line")

    bare, one = billed(agent, harness), billed(agent, harness, text)
    judged = billed(agent, harness, text, noisy, cut)

    second_request = bare.billed_tokens / 1.25 * 0.1 + 1000 * 1.25
    assert one.billed_tokens - bare.billed_tokens == pytest.approx(second_request, abs=50)
    assert (judged.key_lines_seen, judged.whole_outputs) == (1, 1)
    with pytest.raises(WorkNotDone, match="did not run"):
        billed(agent, harness, Chore("true", "expected"))


def test_a_target_is_judged_by_the_worse_of_our_two_figures():
    cells = {"dsh": 40, "ours": 4, "ours-docker": 20}

    assert markdown(list(cells), {Figure("t", lead=4): cells}).endswith("| 2.00x | 4x | **no** |")


def test_with_namespaces_refused_ours_confines_without_them(harness):
    def gaps():
        return harness.session().meta["sandbox"]["gaps"]

    assert call_as_on("docker", gaps)
    assert call_as_on("docker", lambda: subprocess.call(["unshare", "-U", "true"])) != 0
