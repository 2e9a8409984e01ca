import json
import random
import re

import psutil
import pytest

from harness_core.api import shorten
from harness_core.shaper.screen import Screen

NOISE = 'for n in $(seq {}); do echo "[$n%] Building C object src/part_$n.c.o"; done'


def seen(*pieces):
    screen = Screen()
    return "".join(map(screen.write, pieces)) + screen.rest()


def saved_path(result):
    return re.search(r"read (\$TMPDIR/\S+) with offset", result)[1]


SCREENS = [
    ("\x1b[1;31merror\x1b[0m: x\x1b(B\x1b[m\r\n", "error: x\n"),
    ("10%\r55%\r100%\ndone", "100%\ndone"),
    ("abcdef\rXY\n", "XYcdef\n"),
    ("a long line\r\x1b[Kshort\n", "short\n"),
    ("a long line\x1b[2K\x1b[1Gshort", "short"),
    ("wait |\b/\b-\bok\n", "wait ok\n"),
    ("top\na 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\nend\n", "top\na 2\nb 2\nend\n"),
    ("kept\nx\ny\n\x1b[2F\x1b[Jz\n", "kept\nz\n"),
    ("error\n\x1b[2J\x1b[H\x1bcnext\n", "error\nnext\n"),
    ("\x1b]8;;file:///a\x1b\\a.c\x1b]8;;\a:1\x1b[?25h", "a.c:1"),
    ("tab\tand \0 stay\x1b", "tab\tand \0 stay\x1b"),
]


@pytest.mark.parametrize(("printed", "shown"), SCREENS)
def test_output_is_what_a_terminal_would_show_however_it_arrives(printed, shown):
    for cut in range(len(printed)):
        assert seen(printed[:cut], printed[cut:]) == shown
    assert seen(*printed) == shown


def test_plain_text_passes_the_screen_unchanged():
    rng = random.Random(1)
    for _ in range(200):
        pieces = [rng.choice(["a", "\n", "é" * 3_000, "b\n" * 300]) for _ in range(20)]
        assert seen(*pieces) == seen("".join(pieces)) == "".join(pieces)


def test_an_excerpt_fits_and_accounts_for_every_line():
    rng = random.Random(2)
    words = ["Compiling a", "error: b", "", "other words", "FAILED c", "x" * 3_000, "cannot d"]
    for _ in range(200):
        weights = [rng.random() ** 4 for _ in words]
        lines = rng.choices(words, weights, k=rng.randint(1, 600))
        limit, number = rng.choice([500, 2_000, 8_000]), 0
        excerpt = shorten("\n".join([*lines, "end"]), limit)
        assert len(excerpt) <= limit + 100
        for line in excerpt.split("\n"):
            if gap := re.fullmatch(r"\[… lines (\d+)-(\d+) left out\]", line):
                assert int(gap[1]) == number + 1
                number = int(gap[2])
            else:
                assert line[:20] == [*lines, "end"][number][:20]
                number += 1
        assert number == len(lines) + 1


def test_one_failure_is_not_crowded_out_by_passing_tests_or_a_repeated_error():
    passing = [f"  \u2713 throws TypeError: case {'abcdefg'[n % 7] * (n % 50)}" for n in range(900)]
    retries = [f"ERROR retry {n} of the connection" for n in range(900)]
    lines = [*retries, *passing, "  AssertionError: 2 is not 3", *passing, "1 failing"]
    excerpt = shorten("\n".join(lines), 8_000)
    assert "2 is not 3" in excerpt and excerpt.endswith("1 failing") and len(excerpt) < 2_500


def test_output_under_24_kb_arrives_whole(agent, harness):
    text = "the same line\n" * 1_500 + "x" * 3_000
    harness.write("a.txt", text)
    assert agent.bash("cat a.txt") == text


def test_an_error_outlasts_the_redraws_of_a_bar(agent):
    bar = r"for n in $(seq 3000); do printf '\r\033[32m%40s\033[0m' $n; done"
    assert agent.bash(f"echo 'it broke'; {bar}").split() == ["it", "broke", "3000"]


def test_a_noisy_build_keeps_its_start_its_failure_and_its_end(agent):
    noise, failure = NOISE.format(1_500), "a.c:3:1: error: unknown type"
    result = agent.bash(f"echo Begun; {noise}; echo '{failure}'; {noise}; echo Ended; exit 2")
    assert result.startswith("Begun\n") and failure in result and "\nEnded\n" in result
    assert result.endswith("[exit code 2]") and len(result) < 2_500

    first = int(re.search(r"lines (\d+)-", result)[1])
    assert f"part_{first - 1}.c.o" in agent.read(saved_path(result), offset=first, limit=1)


def test_all_of_one_long_line_can_be_read_back(agent):
    result = agent.bash("seq -s, 8000")
    lines = agent.read(saved_path(result)).splitlines()
    assert "".join(line.split("\t")[1] for line in lines) == ",".join(map(str, range(1, 8_001)))


def test_the_same_output_gives_the_same_result(agent):
    assert agent.bash("seq 20000") == agent.bash("seq 20000") != agent.bash("seq 20001")
    assert agent.bash('ls "$TMPDIR" | grep -c output-') == "2\n"


def test_a_small_window_gets_less(start_agent):
    result = start_agent("--context-window", "8000").bash("seq 4500")
    assert "left out" in result and len(result) < 4_200


def test_without_read_the_result_names_a_command(start_agent):
    agent = start_agent(tools=["bash"])
    command = re.search(r"sed .*txt", agent.bash("seq 20000"))[0]
    assert agent.bash(command.replace("N", "9000")).startswith("9000\n9001\n")


def test_a_small_disk_is_not_filled_even_by_a_job_that_nobody_asks(start_agent, harness):
    small = harness.plugin(
        "from harness_core.api import Plugin\n"
        "from harness_core.shaper import saved\n"
        "PLUGIN = Plugin(lambda scope, config: setattr(saved, 'SESSION_BYTES', 1_000_000))\n"
    )
    agent = start_agent(*small)
    agent.bash("seq 200000; touch printed; sleep 300", run_in_background=True)
    harness.wait_for_file("printed")
    for first in range(4):
        result = agent.bash(f"seq {first} 200000")
    assert int(agent.bash('cat "$TMPDIR"/output-* | wc -c')) <= 1_000_000
    assert agent.read(saved_path(result), limit=1).startswith("1\t3\n")
    assert "could not be saved" in agent.use("job_output", job_id="job-1")
    assert "output-" not in str(psutil.Process(agent.server.pid).open_files())


def test_floods_are_bounded_in_memory_and_on_disk(agent):
    flood = "yes {} | head -c 40M; echo 'fatal: in the middle'; yes more | head -c 40M"
    for word in ("one", "two", "three"):
        result = agent.bash(flood.format(word * 20))
        assert "fatal: in the middle" in result and "holds only the first" in result
    assert agent.peak_megabytes < 100
    assert int(agent.bash('cat "$TMPDIR"/output-* | wc -c')) <= 128 << 20
    assert agent.read(saved_path(result), limit=1).startswith("1\tthree")


def test_data_that_was_asked_for_fills_the_excerpt_and_a_quiet_log_does_not(agent, harness):
    harness.write("a.json", json.dumps([{"id": n} for n in range(3_000)], indent=1))
    assert '"id": 100\n' in agent.bash("cat a.json")
    assert "src/200.c\n" in agent.bash("seq -f src/%g.c 4000")
    assert len(agent.bash(NOISE.format(1_500))) < 1_500
    assert len(agent.bash("seq -f 'ok %g adds' 4000")) < 1_500


def test_a_long_diff_names_its_files():
    body = "".join(f"+{'abcdefgh'[n % 8] * (n // 8 + 1)} = {n}\n" for n in range(300))
    excerpt = shorten("".join(f"diff --git a/{n} b/{n}\n{body}" for n in range(9)), 8_000)
    assert excerpt.count("diff --git") == 9


def test_a_copy_that_a_command_removed_or_emptied_is_not_named_again(agent):
    for damage in ("rm", "truncate -s 0"):
        earlier = saved_path(agent.bash("seq 20000"))
        agent.bash(f"{damage} {earlier}")
        again = saved_path(agent.bash("seq 20000"))
        assert agent.read(again, offset=20_000) == "20000\t20000"
