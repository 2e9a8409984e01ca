import os

import pytest

from conformance.model import call, say

BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"one\ntwo\nthree\n", b"one\n2\n2.5\nthree\n"),
        (b"one\r\ntwo\r\nthree", b"one\r\n2\r\n2.5\r\nthree"),
        (b"one\ntwo\r\nthree\n", b"one\n2\r\n2.5\r\nthree\n"),
        (b"one\rtwo\rthree\r", b"one\r2\r2.5\rthree\r"),
        (BOM + b"one\r\ntwo\r\nthree\r\n", BOM + b"one\r\n2\r\n2.5\r\nthree\r\n"),
    ],
)
def test_files_read_and_edit_alike_however_they_were_saved(agent, harness, before, after):
    path = harness.write("a.txt", before)
    assert agent.read("a.txt") == "1\tone\n2\ttwo\n3\tthree"
    assert agent.edit("a.txt", "one\ntwo\nthree", "one\n2\n2.5\nthree") == "Edited a.txt."
    assert path.read_bytes() == after


def test_a_latin1_file_keeps_its_other_bytes_and_its_encoding(agent, harness):
    path = harness.write("a.txt", b"caf\xe9 = 1\n")
    assert agent.read("a.txt") == "1\tcaf\ufffd = 1"
    assert "not UTF-8" in agent.edit("a.txt", "caf\ufffd = 1", "caf\ufffd = 2")
    assert "not UTF-8" in agent.edit("a.txt", "1", "é")
    assert "not UTF-8" in agent.write("a.txt", "caf\ufffd = 2\n")
    agent.edit("a.txt", "= 1", "= 2")
    assert path.read_bytes() == b"caf\xe9 = 2\n"


def test_a_rewrite_keeps_what_read_does_not_show(agent, harness):
    path = harness.write("a.txt", BOM + b"one\r\n")
    agent.read("a.txt")
    assert "keeping its line ends" in agent.write("a.txt", "two\nthree\n")
    assert path.read_bytes() == BOM + b"two\r\nthree\r\n"


def test_a_new_file_gets_its_folders_and_can_be_edited_at_once(agent, harness):
    assert agent.write("a/b/c.txt", "one\ntwo\n") == "Created a/b/c.txt."
    agent.edit("a/b/c.txt", "two", "2")
    assert harness.read("a/b/c.txt") == "one\n2\n"
    assert agent.details == {
        "path": str(harness.workspace / "a/b/c.txt"),
        "diff": "--- a/b/c.txt\n+++ a/b/c.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n",
    }


def test_an_edit_keeps_the_mode_and_the_link(agent, harness):
    script = harness.write("run.sh", "old\n")
    script.chmod(0o750)
    (harness.workspace / "link").symlink_to("run.sh")
    agent.read("run.sh")
    agent.edit("link", "old", "new")
    assert script.read_text() == "new\n" and script.stat().st_mode & 0o777 == 0o750
    assert sorted(os.listdir(harness.workspace)) == ["link", "run.sh"]


def test_a_file_is_replaced_only_as_it_was_last_read(agent, harness):
    path = harness.write("a.txt", "one\n")
    assert "read it first" in agent.write("a.txt", "mine\n")
    agent.read("a.txt")
    path.write_text("theirs\n")
    assert "changed since" in agent.write("a.txt", "mine\n")
    assert "is not in the file" in agent.edit("a.txt", "one", "mine")
    assert path.read_text() == "theirs\n"

    path.unlink()
    assert "does not exist" in agent.edit("a.txt", "one", "mine")
    assert agent.write("a.txt", "mine\n") == "Created a.txt."


def test_a_file_is_replaced_only_once_all_of_it_was_seen(agent, harness):
    harness.write("a.txt", "one\ntwo\nthree\n")
    agent.read("a.txt", limit=1)
    agent.read("a.txt", offset=3)
    agent.bash("head -2 a.txt")
    assert "from offset=2" in agent.write("a.txt", "mine\n")
    agent.read("a.txt", offset=2, limit=1)
    agent.edit("a.txt", "two", "2")
    assert agent.write("a.txt", "mine\n") == "Replaced a.txt."

    harness.write("b.txt", "four\r\nfive\r\n")
    agent.edit("b.txt", "four", "4")
    assert "read it first" in agent.write("b.txt", "mine\n")
    agent.bash("cat a.txt b.txt")
    assert agent.write("b.txt", "mine\n").startswith("Replaced")

    harness.write("wide.txt", "x" * 3_000)
    agent.read("wide.txt")
    assert "too long" in agent.write("wide.txt", "x")


def test_an_exact_edit_needs_no_read_whatever_happened_to_the_file(agent, harness):
    harness.write("a.txt", "one\ntwo\n")
    assert agent.edit("a.txt", "one", "1") == "Edited a.txt."
    agent.bash("chmod +x a.txt; echo three >> a.txt")
    assert agent.edit("a.txt", "two", "2") == "Edited a.txt."
    assert harness.read("a.txt") == "1\n2\nthree\n"


def test_a_failed_edit_shows_where_to_look(agent, harness):
    code = "def greet(name):\r\n\treturn \u201cHello\u201d + name\r\n"
    harness.write("a.py", "pass\r\n" * 73 + code)
    assert "occurs 73 times, at lines 1, 2, 3," in agent.edit("a.py", "pass", "x")
    spaces = agent.edit("a.py", "def greet(name):\n    return", "x")
    assert "only in tabs or spaces:\n74\tdef greet(name):\n75\t\treturn" in spaces
    quotes = agent.edit("a.py", '"Hello" + name', "x")
    assert quotes.endswith("text is:\n75\t\treturn \u201cHello\u201d + name")
    assert "nothing there is like it" in agent.edit("a.py", "import os", "x")


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("shift_jis", "表示"), ("gbk", "乗"), ("big5", "許"), ("iso2022_jp", "ボ")],
)
def test_an_edit_never_changes_half_of_a_character(agent, harness, encoding, word):
    path = harness.write("a.txt", f"{word} a\\b\n".encode(encoding))
    assert "half of a two-byte" in agent.edit("a.txt", "\\", "/", replace_all=True)
    agent.edit("a.txt", "a\\b", "a/b")
    assert path.read_bytes().decode(encoding) == f"{word} a/b\n"


def test_two_sessions_that_edit_one_file_at_once_lose_neither_edit(agent, harness):
    harness.write("a.txt", "a b\n" + "padding\n" * 200_000)

    def respond(request):
        if request.messages[-1].role == "tool":
            return say("Done.")
        old, new = {"a": ("a ", "A "), "b": (" b", " B")}[request.last_user_text]
        return call("edit", file_path="a.txt", old_string=old, new_string=new)

    harness.model.respond = respond
    sessions = {word: agent.server.new_session() for word in "ab"}
    for session, prompt in [(each, each.start_prompt(word)) for word, each in sessions.items()]:
        session.wait(prompt)
    assert harness.read("a.txt")[:3] == "A B"


def test_a_folder_is_listed(agent, harness):
    harness.write("src/a.py", "")
    harness.write(".hidden", "")
    (harness.workspace / "link").symlink_to("src")
    assert agent.read(".") == ".hidden\nlink@\nsrc/"
    assert agent.read(".", offset=2, limit=1) == "link@\n[more follows; continue with offset=3]"
    assert "is a folder" in agent.write("src", "text")


def test_an_edit_needs_one_place_unless_it_wants_all(agent, harness):
    harness.write("a.txt", "x = 1\nx = 1\naaa\n")
    agent.read("a.txt")
    assert "is not in the file" in agent.edit("a.txt", "y", "z")
    assert "occurs 2 times" in agent.edit("a.txt", "x", "y")
    assert "occurs 2 times" in agent.edit("a.txt", "aa", "b")
    assert "equals old_string" in agent.edit("a.txt", "aaa", "aaa")
    assert agent.edit("a.txt", "x", r"\1", replace_all=True) == "Edited a.txt in 2 places."
    assert harness.read("a.txt") == "\\1 = 1\n\\1 = 1\naaa\n"


def test_a_long_file_is_read_in_pages(agent, harness):
    harness.write("a.txt", "".join(f"line {number}\n" for number in range(1, 300_001)))
    assert agent.read("a.txt").endswith("\tline 2000\n[more follows; continue with offset=2001]")
    assert agent.read("a.txt", offset=299_999) == "299999\tline 299999\n300000\tline 300000"
    assert "fewer than 300001 lines" in agent.read("a.txt", offset=300_001)

    harness.write("wide.txt", ("é" * 1000 + "\n") * 100)
    assert agent.read("wide.txt").endswith("continue with offset=26]")


def test_a_line_of_100_megabytes_costs_little_memory(agent, harness):
    harness.write("a.txt", b"x" * 100_000_000 + b"\nend\n")
    assert agent.read("a.txt") == f"1\t{'x' * 2000}[… line cut]\n2\tend"
    assert "over 32 MiB" in agent.edit("a.txt", "end", "fin")
    assert agent.use("grep", pattern="x$").startswith("a.txt:1:…xxx")
    assert agent.peak_megabytes < 100


def test_what_is_not_text_is_refused_by_name(agent, harness):
    os.mkfifo(harness.workspace / "fifo")
    harness.write("binary", b"\x7fELF\0")
    harness.write("wide", "text".encode("utf-16"))
    causes = {
        "fifo": "not a regular file",
        "/dev/zero": "not a regular file",
        "binary": "is binary",
        "wide": "is UTF-16",
        "a\0b": "cannot hold NUL",
        "n" * 5000: "too long",
        "binary/below": "Not a directory",
    }
    for name, cause in causes.items():
        assert cause in agent.read(name)
        assert cause in agent.write(name, "text")
    assert "does not exist" in agent.read("missing")


def test_a_name_that_is_not_utf8_can_be_found_read_and_edited(agent, harness):
    path = harness.write(os.fsdecode(b"caf\xe9.txt"), "old\n")
    name = agent.use("glob", pattern="*.txt")
    assert name == r"caf\xe9.txt" and agent.read(name) == "1\told"
    agent.edit(name, "old", "new")
    assert path.read_text() == "new\n"


def test_reads_in_one_message_keep_their_order(agent, harness):
    harness.write("slow", "x\n" * 5_000_000 + "last")
    harness.write("empty", "")
    reads = call("read", file_path="slow", offset=5_000_001), call("read", file_path="empty")
    assert agent.use_together(*reads) == ["5000001\tlast", "[the file is empty]"]


@pytest.mark.parametrize("last_line", ["three", "x" * 3_000], ids=["short", "cut"])
def test_a_look_at_a_part_of_its_own_file_does_not_keep_the_model_from_replacing_it(
    agent, last_line
):
    agent.write("a.txt", f"one\ntwo\n{last_line}\n")
    agent.read("a.txt", offset=3)
    assert agent.write("a.txt", "mine\n") == "Replaced a.txt."
