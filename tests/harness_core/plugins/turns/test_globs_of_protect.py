from functools import reduce

import pytest

from harness_core.plugins.turns.globs import MATCHED, Globs


@pytest.mark.parametrize(
    ("glob", "matches", "spares"),
    [
        ("tests", ["tests/a", "pkg/tests/b/c", "tests"], ["tests2/a", "src/a"]),
        ("tests/", ["tests/a", "pkg/tests/.b"], ["a"]),
        ("./tests", ["tests/a"], ["pkg/tests/a"]),
        ("tests/**", ["tests/a", "tests/b/c"], ["pkg/tests/a"]),
        ("tests/*.py", ["tests/a.py", "tests/.a.py"], ["tests/b/a.py", "tests/a.pyi"]),
        ("a/**/test_?.py", ["a/test_1.py", "a/b/c/test_2.py"], ["a/test_10.py", "b/test_1.py"]),
        ("*.test.js\r\n", ["a.test.js", "b/line\nbreak.test.js"], ["a.js"]),
        ("[ab].txt", ["a.txt", "x/b.txt"], ["c.txt"]),
    ],
)
def test_globs_read_as_in_gitignore(glob, matches, spares):
    globs = Globs([glob])

    def matched(path):
        return reduce(globs.enter, path.split("/"), globs.start) is MATCHED

    assert list(filter(matched, matches + spares)) == matches
