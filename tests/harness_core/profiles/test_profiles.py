import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from conformance.model import bash, call, say

EXAMPLE = Path(__file__).parents[3] / "examples" / "plugin"
ECHO_LOOP = """
from harness_core.api import LOOP, Plugin, Reply, commit

async def echo(turn):
    with turn.step():
        commit(turn, Reply("stop", turn.prompt.upper()))
    return "end_turn"

PLUGIN = Plugin(lambda scope, config: scope.provide(LOOP, echo), provides=(LOOP,))
"""
TANGLED = """
from harness_core.api import Key, Plugin
EGG, HEN = Key("egg"), Key("hen")
PLUGIN = Plugin(print, needs=(EGG,), provides=(HEN,))
OTHER = Plugin(print, needs=(HEN,), provides=(EGG,))
"""


def dumped(harness, *options, env=None):
    result = harness.cli("serve", "--dump-config", *options, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout, {row["id"]: row for row in tomllib.loads(result.stdout)["rows"]}


def refusal(harness, *options, env=None):
    result = harness.cli("serve", *options, env=env)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


def test_flag_beats_variable_beats_patch_beats_the_users_patch(harness):
    row = '[[rows]]\nid = "sandbox"\nconfig = {%s}\n'
    harness.home.mkdir()
    (harness.home / "patch.toml").write_text(row % 'mode = "read-only", network = true')
    patch = harness.patch(row % 'mode = "danger-full-access"')
    variable = {"ACP_HARNESS_SANDBOX": "read-only", "ACP_HARNESS_PASS_ENV": "A*:B"}

    def sandbox(*options, env=None):
        config = dumped(harness, *options, env=env)[1]["sandbox"]["config"]
        return config["mode"], config["network"], config["pass_env"]

    assert sandbox() == ("read-only", True, [])
    assert sandbox(*patch) == ("danger-full-access", False, [])
    assert sandbox(*patch, env=variable) == ("read-only", False, ["A*", "B"])
    assert sandbox(*patch, "--sandbox", "workspace-write", env=variable)[0] == "workspace-write"


@pytest.mark.parametrize("profile", ["acp", "headless", "review", "minimal"])
def test_a_dump_is_a_patch_that_reproduces_it(harness, profile):
    text, rows = dumped(harness, "--profile", profile, "--network", "--heartbeat", "5")

    assert dumped(harness, "--profile", profile, *harness.patch(text))[1] == rows
    assert "# from built-in bundles/core.toml, --network" in text or profile == "review"


def test_a_dump_is_utf8_in_any_locale(harness):
    patch = harness.patch('[[rows]]\nid = "prompt"\nconfig = { text = "Sois pr\\u00e9cis" }')
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    _, rows = dumped(harness, *patch, "--model", "modèle", env=ascii_only)

    assert rows["prompt"]["config"]["text"] == "Sois précis"
    assert rows["provider"]["config"]["model"] == "modèle"


def test_a_dump_holds_no_secret(harness):
    patch = '[[rows]]\nid = "x"\nplugin = "x"\ndisabled = true\nconfig = '
    patch += '{ api_key = "hunter2", command = ["x", "--api-key", "hunter2", "--token=hunter2"] }'
    secrets = {
        "ACP_HARNESS_API_KEY": "hunter2",
        "ACP_HARNESS_BASE_URL": "http://me:hunter2@localhost/v1?key=hunter2&v=2",
    }

    text, rows = dumped(harness, *harness.patch(patch), env=secrets)

    assert "hunter2" not in text
    assert rows["provider"]["config"]["base_url"] == "http://localhost/v1?key=hidden&v=2"


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ('[[rows]]\nid = "sandbx"\ndisabled = true', "did you mean 'sandbox'"),
        ('[[rows]]\nid = "sandbox"\nconfig = { netwrk = true }', "did you mean 'network'"),
        ('[[rows]]\nid = "sandbox"\nconfig = { mode = "readonly" }', "did you mean 'read-only'"),
        ('[[rows]]\nid = "sandbox"\ndisable = true', "did you mean 'disabled'"),
        ('[[row]]\nid = "sandbox"', "did you mean 'rows'"),
        ('bundles = ["tols"]', "did you mean 'tools'"),
        ('[[rows]]\nid = "x"\nplugin = "not_installed"', "install it"),
        ("[[rows", "line 1"),
    ],
)
def test_a_bad_patch_fails_at_start_naming_file_and_fix(harness, patch, cause):
    message = refusal(harness, *harness.patch(patch + "\n", "mine.toml"))
    assert "mine.toml" in message
    assert cause in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sandbx", "x"], "--sandbx"),
        (["--sandbox", "none"], "--sandbox"),
        (["--context-window", "big"], "--context-window"),
        (["--heartbeat", "0"], "--heartbeat"),
        (["--store", "sqllite"], "did you mean 'sqlite'"),
        (["--profile", "reveiw"], "did you mean 'review'"),
        (["--patch", "absent.toml"], "cannot read absent.toml"),
        (["--writable", "absent"], "does not exist"),
        (["--home", ""], "--home is empty"),
        (["--home", "caf\udce9"], "is not UTF-8; choose another with --home"),
        (["--writable", ""], "--writable is empty"),
        (["--log-level", "loud"], "choose from"),
    ],
)
def test_a_bad_option_gets_one_line_and_exit_2(harness, options, cause):
    assert cause in refusal(harness, *options)


def test_a_switch_in_a_variable_is_read_as_people_write_it(harness):
    for text, meaning in [("1", True), ("Yes", True), ("off", False)]:
        rows = dumped(harness, env={"ACP_HARNESS_NETWORK": text})[1]
        assert rows["sandbox"]["config"]["network"] is meaning
    assert "set it to 1 or 0" in refusal(harness, env={"ACP_HARNESS_NETWORK": "maybe"})


def test_a_patch_saved_on_windows_reads_the_same(harness):
    clean = '[[rows]]\nid = "approval"\nconfig = { policy = "never" }\n'
    saved = "\ufeff\r\n" + clean.replace("\n", "\r\n\r\n")
    assert dumped(harness, *harness.patch(saved))[1]["approval"]["config"] == {"policy": "never"}


def test_a_missing_need_a_cycle_and_a_rival_fail_at_start(harness):
    tangled = harness.plugin(TANGLED, "hen")
    other = harness.patch('[[rows]]\nid = "egg"\nplugin = "hen:OTHER"')

    assert "'hen' needs 'egg'" in refusal(harness, *tangled)
    assert "hen -> egg -> hen" in refusal(harness, *tangled, *other)
    assert "both provide 'loop'" in refusal(harness, *harness.plugin(ECHO_LOOP))
    off = harness.patch('[[rows]]\nid = "sandbox"\ndisabled = true')
    assert "needs 'sandbox'" in refusal(harness, *off)


def test_the_loop_can_be_replaced(harness):
    harness.plugin(ECHO_LOOP, "echo")
    session = harness.session(*harness.patch('[[rows]]\nid = "loop"\nplugin = "echo"'))

    assert session.prompt("hello")["stopReason"] == "end_turn"
    assert (session.text, harness.model.requests) == ("HELLO", [])


def test_the_example_plugin_installs_with_pip_and_adds_its_tool(harness):
    site = harness.root / "site"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, EXAMPLE], check=True)
    harness.write("a b.txt", "one two three")
    harness.model.will(call("word_count", file_path="a b.txt"), say("Three."))

    harness.session("--patch", EXAMPLE / "patch.toml", env={"PYTHONPATH": site}).prompt()

    assert harness.model.last_request.tool_results == ["3 a b.txt\n"]


def test_review_stays_read_only_under_a_patch_that_does_not_name_the_mode(harness):
    wider = bash("touch b", sandbox_permissions="workspace-write", justification="Please.")
    harness.model.will(bash("touch a"), wider, say("I could not."))
    patch = harness.patch(
        'bundles = ["core"]\n[[rows]]\nid = "sandbox"\nconfig = { pass_env = ["X"] }'
    )
    session = harness.session("--profile", "review", *patch)
    session.server.answer_permissions("allow_once")

    session.prompt()

    assert list(harness.workspace.iterdir()) == []


def test_minimal_offers_bash_alone_and_the_default_request_is_small(harness):
    harness.write(".agents/skills/s/SKILL.md", "---\nname: s\ndescription: A skill.\n---\nBody")
    harness.model.respond = lambda request: say("Hi.")

    harness.session("--profile", "minimal").prompt()
    assert list(harness.model.last_request.tool_names) == ["bash"]
    harness.session().prompt()
    assert {"skill", "subagent", "todo_write"} <= set(harness.model.last_request.tool_names)
    assert len(harness.model.last_request.raw) < 10_000


def test_a_plugin_whose_apply_is_async_is_refused_and_not_skipped(harness):
    options = harness.plugin(
        "from harness_core.api import Plugin\n"
        "async def apply(scope, config): pass\n"
        "PLUGIN = Plugin(apply)"
    )

    done = harness.cli("run", "Go.", *options)

    assert done.returncode == 2 and "`apply` is async" in done.stderr


@pytest.mark.parametrize(
    ("mistake", "fix"), [("provide(GUARDS", "use `add`"), ("add(APPROVAL", "use `provide`")]
)
def test_a_plugin_that_attaches_the_wrong_way_is_refused_and_not_skipped(harness, mistake, fix):
    options = harness.plugin(
        "from harness_core.api import APPROVAL, GUARDS, Plugin\n"
        f"PLUGIN = Plugin(lambda scope, config: scope.{mistake}, print))"
    )

    assert fix in refusal(harness, *options)


def test_a_patch_that_is_nested_too_deep_is_named(harness):
    assert ".toml: maximum recursion" in refusal(harness, *harness.patch("a = " + "[" * 100_000))
