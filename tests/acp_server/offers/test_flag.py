"""`--offer` itself."""

import re


def test_setup_is_refused_unless_it_is_offered(harness):
    server = harness.serve()

    refusal = server.new_session().failure(setup="touch ran")

    assert refusal.code == -32602 and "--offer setup" in refusal.message
    extensions = server.initialized["agentCapabilities"]["_meta"]["acp-harness"]
    assert "setup" not in extensions["session/prompt"]


def test_a_misspelt_offer_is_named(harness):
    done = harness.cli("serve", "--offer", "setpu")

    assert done.returncode == 2
    assert "did you mean 'setup'" in done.stderr


def test_an_offer_is_a_row_in_any_profile_and_only_when_asked_for(harness):
    def dumped(*options):
        return harness.cli("serve", "--profile", "minimal", "--dump-config", *options).stdout

    assert "acp_server.offers" not in dumped()
    assert '"acp_server.offers.setup"' in dumped("--offer", "all")


def test_the_narrow_server_loads_no_offer_and_no_server_loads_pydantic(harness):
    def imported(*options):
        done = harness.cli("serve", *options, env={"PYTHONVERBOSE": "1"})
        return set(re.findall(r"import '([\w.]+)'", done.stderr))

    narrow, wide = imported(), imported("--offer", "all")

    assert "acp_server.offers.resume" in wide
    assert not any(name.startswith("acp_server.offers") for name in narrow)
    assert "pydantic" not in narrow | wide
