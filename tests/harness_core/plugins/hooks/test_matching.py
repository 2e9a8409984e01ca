import pytest

from harness_core.plugins.hooks.matching import Matcher, rule_applies


@pytest.mark.parametrize(
    ("matcher", "name", "matches"),
    [
        ("", "Bash", True),
        ("*", "Bash", True),
        ("bash", "Bash", True),
        ("Write", "TodoWrite", False),
        ("Edit|Write", "Write", True),
        ("Edit, Write", "Write", True),
        ("Edit|Write", "Read", False),
        ("Write$", "TodoWrite", True),
        ("^Write", "TodoWrite", False),
        ("mcp__memory", "mcp__memory__store", False),
        ("mcp__memory__.*", "mcp__memory__store", True),
    ],
)
def test_names_match_exactly_and_patterns_anywhere(matcher, name, matches):
    assert Matcher(matcher).matches([name]) is matches


@pytest.mark.parametrize(
    ("rule", "command", "applies"),
    [
        ("Bash", "ls", True),
        ("Read", "ls", False),
        ("Bash(rm *)", "rm -rf x", True),
        ("Bash(rm:*)", "rm", True),
        ("Bash(rm *)", "ls&&/bin/rm x", True),
        ("Bash(rm *)", "echo $('rm' x)", True),
        ("Bash(rm *)", "npm run confirm now", False),
        ("Bash(git push*)", "A=1 git  push --force", True),
        ("Bash(git push*)", "git status", False),
        ("Bash(git * main)", "git push origin main; ls", True),
        ('Bash(git commit -m "*")', 'git commit -m "Fix it"', True),
    ],
)
def test_a_command_rule_sees_into_compound_commands(rule, command, applies):
    assert rule_applies(rule, ["Bash"], {"command": command}) is applies


@pytest.mark.parametrize(
    ("rule", "applies"),
    [
        ("Edit(*.ts)", True),
        ("Write(./src/**/*.ts)", True),
        ("Edit(/src/**)", True),
        ("Edit(src)", True),
        ("Edit(*.py)", False),
        ("Read(*.ts)", False),
    ],
)
def test_a_path_rule_follows_globs(rule, applies):
    assert rule_applies(rule, ["Write"], {"file_path": "/project/src/a.ts"}) is applies
