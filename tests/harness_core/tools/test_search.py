import os
import shutil
import subprocess

import pytest

from conformance.model import call, say

FILES = {
    ".gitignore": "*.log\nvendor/\n/src/deep/made.py\n",
    ".ignore": "skipped.txt\n",
    ".github/ci.yml": "needle: hidden\n",
    "a.py": "needle = 1\nother\nNEEDLE = 2\n",
    "binary.dat": "needle\0",
    "dos.txt": "a needle\r\n",
    "empty.py": "",
    "odd\nname: 1.txt": "needle\n",
    "run.log": "needle\n",
    "skipped.txt": "needle\n",
    "src/b.ts": "needle('--files')\n",
    "src/deep/c.py": "café needle\n",
    "src/deep/made.py": "needle\n",
    "src/trace.log": "needle\n",
    "vendor/lib/d.py": "needle\n",
}


@pytest.fixture
def only(harness, start_agent):
    """Starts an agent that finds just these programs."""

    def start(*programs):
        folder = harness.root / "bin"
        folder.mkdir()
        for program in (*programs, "mkdir", "ln"):
            if not (found := shutil.which(program)):
                pytest.skip(f"{program} is not installed")
            (folder / program).symlink_to(found)
        return start_agent("--readable", folder, env={"PATH": folder})

    return start


@pytest.fixture(params=["rg in a repository", "rg", "git in a repository", "git"])
def searcher(request, harness, only):
    for name, content in FILES.items():
        harness.write(name, content)
    os.mkfifo(harness.workspace / "fifo.py")
    (harness.workspace / "link.py").symlink_to("a.py")
    if "repository" in request.param:
        subprocess.run(["git", "init", "-q"], cwd=harness.workspace, check=True)
    return only(request.param.split()[0])


def test_grep_gives_the_same_lines_on_either_program(searcher):
    def grep(pattern, **more):
        return searcher.use("grep", pattern=pattern, **more)

    assert grep("needle") == (
        ".github/ci.yml:1:needle: hidden\na.py:1:needle = 1\ndos.txt:1:a needle\n"
        "odd\nname: 1.txt:1:needle\nsrc/b.ts:1:needle('--files')\nsrc/deep/c.py:1:café needle"
    )
    assert grep(r"needle = \d", ignore_case=True) == "a.py:1:needle = 1\na.py:3:NEEDLE = 2"
    assert grep("a needle$") == "dos.txt:1:a needle"
    assert grep("caf. n") == grep("(?<=é )needle") == "src/deep/c.py:1:café needle"
    assert grep("--files") == "src/b.ts:1:needle('--files')"
    assert grep("absent") == "No matches."
    assert "matching: run.log, src/trace.log;" in grep("needle", glob="*.log")
    assert "search failed" in grep("absent(")
    assert grep("needle(") == "src/b.ts:1:needle('--files')\n[the pattern was read as needle\\(]"
    assert grep(r"absent\|^other").startswith("a.py:2:other\n[the pattern was read as absent|")
    assert grep(r"absent\|missing") == "No matches."
    assert "match one line" in grep("a\nb")

    def files(**more):
        return grep("needle", output_mode="files_with_matches", **more).split()

    assert files(glob="*.py") == ["a.py", "src/deep/c.py"]
    assert files(path="src/*.ts") == ["src/b.ts"]
    assert files(path="src") == ["src/b.ts", "src/deep/c.py"]
    assert files(path="src", glob="!*.ts") == ["src/deep/c.py"]
    assert files(path="vendor/lib") == ["vendor/lib/d.py"]
    assert grep("needle", path="run.log") == "run.log:1:needle"
    assert "not a regular file" in grep("needle", path="fifo.py")
    assert "does not exist" in grep("needle", path="--pre=x")


def test_glob_gives_the_same_paths_on_either_program(searcher, harness):
    def glob(pattern, **more):
        return searcher.use("glob", pattern=pattern, **more).split()

    assert glob("*.py") == glob("**/*.py") == ["a.py", "empty.py", "src/deep/c.py"]
    assert glob("./*.py") == ["a.py", "empty.py"]
    assert glob("src/**/*.{py,ts}") == glob("src/") == ["src/b.ts", "src/deep/c.py"]
    assert glob("*/[a-c].??") == glob(f"{harness.workspace}/src/*") == ["src/b.ts"]
    assert glob("*", path="vendor") == glob("../vendor/**", path="src") == ["vendor/lib/d.py"]
    assert glob("*", path="a.py") == ["a.py"]
    assert glob("*.dat") == ["binary.dat"]
    assert glob("HEAD") == glob("--help") == ["No", "matches."]
    assert "run.log," in glob("*.log")


def test_globs_are_read_as_models_write_them(agent, harness):
    for name in ("a.ts", "b.ts", "app/[id]/page.tsx", "app/my notes.md"):
        harness.write(name, "")

    def glob(pattern):
        return agent.use("glob", pattern=pattern).splitlines()

    assert glob("app/[id]/*.tsx") == glob("*.{tsx}") == ["app/[id]/page.tsx"]
    assert glob("[^a].ts") == glob("[!a].ts") == ["b.ts"]
    assert glob("*.md,*.tsx") == glob("*.md, *.tsx") == ["app/[id]/page.tsx", "app/my notes.md"]
    assert glob("my *.md") == glob("{app/*.md,c.ts}") == ["app/my notes.md"]


@pytest.mark.parametrize("program", ["rg", "git"])
def test_neither_a_bom_nor_an_attribute_hides_a_line(harness, only, program):
    subprocess.run(["git", "init", "-q"], cwd=harness.workspace, check=True)
    harness.write(".gitattributes", "*.lock -diff\n*.pbxproj binary\n")
    harness.write(".git/info/exclude", "mine\n")
    harness.write("a.cs", "\ufeffusing A\n")
    for name in ("b.lock", "c.pbxproj", "mine"):
        harness.write(name, "using B\n")
    found = only(program).use("grep", pattern="^using")
    assert found == "a.cs:1:using A\nb.lock:1:using B\nc.pbxproj:1:using B"


@pytest.mark.parametrize("program", ["rg", "git"])
def test_a_search_stops_at_its_cap_with_the_first_results(harness, only, program):
    for number in range(300):
        harness.write(f"f{number:03}", "needle\n" * 2)
    agent = only(program)
    more = "\n[there are more; narrow the pattern or the path]"
    *paths, note = agent.use("glob", pattern="*").splitlines()
    assert paths == [f"f{n:03}" for n in range(100)] and note.startswith("[the first 100 of 300;")
    assert agent.use("grep", pattern="needle", head_limit=1) == f"f000:1:needle{more}"
    assert agent.use("grep", pattern="needle").endswith(f"\nf124:2:needle{more}")
    assert not agent.running(program)


@pytest.mark.parametrize("program", ["rg", "git"])
def test_a_nul_late_in_a_file_does_not_garble_the_next_match(harness, only, program):
    harness.write("a", "needle\n" + "padding\n" * 50_000 + "\0")
    harness.write("b", "needle\n")
    assert only(program).use("grep", pattern="needle") == "a:1:needle\nb:1:needle"


@pytest.mark.parametrize("program", ["rg", "git"])
def test_grep_gives_context_and_counts(harness, only, program):
    harness.write("a", "1\nneedle\n12:3:\n4\n5\n6\nneedle\n")
    harness.write("b", "needle\n2\n")
    agent = only(program)
    around = "1-1\na:2:needle\n3-12:3:\n--\n6-6\na:7:needle\n--\nb:1:needle\n2-2"
    assert agent.use("grep", pattern="needle", context=1) == around
    assert agent.use("grep", pattern="needle", **{"-C": 1, "-n": True}) == around
    assert agent.use("grep", pattern="^4", **{"-A": 2}) == "a:4:4\n5-5\n6-6"
    assert agent.use("grep", pattern="needle", output_mode="count") == "a:2\nb:1"


@pytest.mark.parametrize("program", ["rg", "git"])
def test_a_hit_is_shown_wherever_it_lies_and_however_the_file_was_saved(harness, only, program):
    for column in (400, 700, 80_000, 3_000_000):
        harness.write(f"far{column}", "x" * column + "TODO far" + "y" * column + "\n")
    harness.write("latin", b"caf\xe9 TODO here\nTODO: not\n")
    harness.write("mac", "one\rTODO two\rthree\r")
    agent = only(program)
    *far, latin, mac = agent.use("grep", pattern="TODO(?!:)").split("\n")
    assert len(far) == 4 and all("xTODO fary" in line and len(line) < 600 for line in far)
    assert (latin, mac) == ("latin:1:caf\ufffd TODO here", "mac:2:TODO two")
    assert agent.use("grep", pattern="^three", path="mac") == "mac:3:three"


@pytest.mark.parametrize("program", ["rg", "git"])
def test_installed_dependencies_are_searched_only_when_named(harness, only, program):
    for name in (".venv/lib/site-packages/a.py", "web/node_modules/b.py", "src/c.py"):
        harness.write(name, f"needle {name}\n")
    agent = only(program)
    assert agent.use("glob", pattern="**/*.py") == "src/c.py"
    assert agent.use("glob", pattern="*.py", path=".venv") == ".venv/lib/site-packages/a.py"
    assert "matching: web/node_modules/b.py; to" in agent.use("grep", pattern="needle web")
    assert "b.py:1:" in agent.use("grep", pattern="needle web", path="web/node_modules")


def test_a_match_behind_a_link_is_named(harness, only):
    harness.write("lib/a.txt", "needle\n")
    harness.write("app/main.txt", "")
    (harness.workspace / "app/shared").symlink_to("../lib")
    agent = only("rg")
    assert "matching: app/shared/a.txt;" in agent.use("grep", pattern="needle", path="app")
    assert agent.use("grep", pattern="needle", path="app/shared") == "lib/a.txt:1:needle"


@pytest.mark.parametrize("program", ["rg", "git"])
def test_a_file_that_could_not_be_searched_is_never_taken_for_no_match(harness, only, program):
    harness.write("slow", "a" * 60 + "!b\n")
    harness.write("fine", "ab\n")
    result = only(program).use("grep", pattern=r"^(?=a)(a|aa)+b")
    assert "limit" in result and "No matches" not in result


def test_without_either_program_the_model_is_told(only):
    assert "neither ripgrep nor git" in only().use("glob", pattern="*")


def test_no_glob_takes_exponential_time(agent, harness):
    harness.write("a/" * 40 + "a" * 200, "")
    assert agent.use("glob", pattern="*a" * 60 + "b*") == "No matches."
    assert agent.use("glob", pattern="?b/" + "**/a/" * 30 + "*") == "No matches."
    assert "too many" in agent.use("glob", pattern="{a,b}" * 100)


def test_hits_survive_a_timeout_while_a_capped_search_is_repeated_in_order(harness):
    slow_when_sorting = r"""#!/bin/sh
case "$*" in *--sort*) exec sleep 300;; esac
for n in $(seq 300); do printf './file-%s\0%s\n' "$n" 1:1:text; done
"""
    harness.write("bin/rg", slow_when_sorting).chmod(0o755)
    impatient = harness.plugin(
        "from harness_core.api import Plugin\n"
        "from harness_core.tools import searching\n"
        "PLUGIN = Plugin(lambda scope, config: setattr(searching, 'SECONDS', 3))\n"
    )
    harness.model.will(call("grep", pattern="text"), say("Done."))

    harness.session(*impatient, env={"PATH": f"{harness.workspace}/bin:/usr/bin:/bin"}).prompt()

    *paths, note = harness.model.last_request.tool_results[0].splitlines()
    assert (len(paths), note) == (250, "[stopped after 3 s; narrow the path]")


@pytest.mark.parametrize("program", ["rg", "git"])
def test_a_match_after_a_nul_is_found_in_a_file_that_is_named(harness, only, program):
    harness.write("logs/a", "padding\n" * 2_000 + "\0\0\nneedle\n")
    assert only(program).use("grep", pattern="needle", path="logs/a") == "logs/a:2002:needle"


def test_a_glob_that_excludes_a_folder_leaves_out_all_in_it(agent, harness):
    for name in ("node_modules/a.js", ".venv/b.py", "src/tests/c.py", "src/d.py"):
        harness.write(name, "")
    assert agent.use("glob", pattern="!tests") == "src/d.py"
    assert agent.use("glob", pattern="!node_modules") == "src/d.py\nsrc/tests/c.py"


def test_no_match_for_a_pattern_of_two_lines_says_why(agent, harness):
    harness.write("a", "one\ntwo\n")
    assert "within one line" in agent.use("grep", pattern=r"one\ntwo")
    assert agent.use("grep", pattern=r"o[^\n]*e") == "a:1:one"
