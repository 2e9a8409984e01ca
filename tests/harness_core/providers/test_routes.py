"""Gateways and clouds. Each vendor's SDK is the reference for path, credentials and envelope."""

import json
import os
from unittest import mock

import anthropic
import openai
import pytest
from openai.providers import bedrock, vertex

from conformance.driver import RpcError
from conformance.model import bash, fail, say
from harness_core.providers import routes

UNSET = {"ACP_HARNESS_BASE_URL": None, "ACP_HARNESS_MODEL": None}
TOKEN = "token-0123456789"
COMPARED = "authorization x-api-key api-key x-team x-trace openai-organization openai-project"
CUSTOM = "X-Team: red\nX-Trace: a:b"
GOOGLE = {"CLOUD_ML_REGION": "us-east5", "ANTHROPIC_VERTEX_PROJECT_ID": "my-project"}
BY_COMMAND = ("--key-command", f"echo {TOKEN}")


def azure(**credential):
    # For the /openai/v1 API, which the SDK reaches by `base_url` and with a version in the query.
    base = os.environ["AZURE_OPENAI_ENDPOINT"].rstrip("/") + "/openai/v1"
    return openai.AzureOpenAI(base_url=base, api_version="v1", **credential)


# The SDK's client, our options, the model, and the variables that both get. URL is the server.
SAME_AS_THE_SDK = {
    "anthropic key": (
        anthropic.Anthropic,
        (),
        "claude-sonnet-5-6",
        {
            "ANTHROPIC_BASE_URL": "URL/llm",
            "ANTHROPIC_API_KEY": TOKEN,
            "ANTHROPIC_AUTH_TOKEN": "shadowed",
            "ANTHROPIC_CUSTOM_HEADERS": CUSTOM,
        },
    ),
    "anthropic token": (
        anthropic.Anthropic,
        (),
        "claude-sonnet-5-6",
        {"ANTHROPIC_BASE_URL": "URL/", "ANTHROPIC_AUTH_TOKEN": TOKEN},
    ),
    "openai": (
        openai.OpenAI,
        (),
        "gpt-6.1-terra",
        {
            "OPENAI_BASE_URL": "URL/llm/v1",
            "OPENAI_API_KEY": TOKEN,
            "OPENAI_CUSTOM_HEADERS": CUSTOM,
            "OPENAI_ORG_ID": "org-1",
            "OPENAI_PROJECT_ID": "proj-1",
        },
    ),
    "bedrock claude": (
        anthropic.AnthropicBedrockMantle,
        ("--provider", "bedrock"),
        "us.anthropic.claude-sonnet-5-6",
        {
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "URL/anthropic",
            "AWS_BEARER_TOKEN_BEDROCK": TOKEN,
            "ANTHROPIC_CUSTOM_HEADERS": CUSTOM,
        },
    ),
    "bedrock gpt": (
        lambda: openai.OpenAI(provider=bedrock()),
        ("--provider", "bedrock"),
        "openai.gpt-6.1-terra",
        {"AWS_BEDROCK_BASE_URL": "URL/openai/v1", "AWS_BEARER_TOKEN_BEDROCK": TOKEN},
    ),
    "vertex claude": (
        lambda: anthropic.AnthropicVertex(access_token=TOKEN),
        ("--provider", "vertex", *BY_COMMAND),
        "claude-haiku-4-5@20251001",
        {"ANTHROPIC_VERTEX_BASE_URL": "URL/v1", **GOOGLE},
    ),
    "foundry key": (
        anthropic.AnthropicFoundry,
        ("--provider", "azure"),
        "my-deployment",
        {"ANTHROPIC_FOUNDRY_BASE_URL": "URL/anthropic/", "ANTHROPIC_FOUNDRY_API_KEY": TOKEN},
    ),
    "foundry token": (
        lambda: anthropic.AnthropicFoundry(azure_ad_token_provider=lambda: TOKEN),
        ("--provider", "azure", *BY_COMMAND),
        "claude-sonnet-5-6",
        {"ANTHROPIC_FOUNDRY_BASE_URL": "URL/anthropic", "AZURE_OPENAI_ENDPOINT": "URL/other"},
    ),
    "azure key": (
        azure,
        ("--provider", "azure"),
        "my-deployment",
        {"AZURE_OPENAI_ENDPOINT": "URL/", "AZURE_OPENAI_API_KEY": TOKEN},
    ),
    "azure token": (
        azure,
        ("--provider", "azure"),
        "my-deployment",
        {
            "AZURE_OPENAI_ENDPOINT": "URL",
            "AZURE_OPENAI_AD_TOKEN": TOKEN,
            "AZURE_OPENAI_API_KEY": "shadowed",
        },
    ),
}


def at_the_model(harness, env):
    root = harness.model.url.removesuffix("/v1")
    host = root.removeprefix("http://")
    return {name: value.replace("URL", root).replace("HOST", host) for name, value in env.items()}


@pytest.mark.parametrize("case", SAME_AS_THE_SDK)
def test_a_request_goes_as_the_vendors_sdk_sends_it(harness, case):
    make_client, options, model, env = SAME_AS_THE_SDK[case]
    env = at_the_model(harness, env)
    harness.model.respond = lambda request: say("Hi.")
    with mock.patch.dict(os.environ, env, clear=True), make_client() as client:
        assert client.base_url.host == "127.0.0.1"
        if isinstance(client, openai.OpenAI):
            client.responses.create(model=model, input="Go.", stream=True).close()
        else:
            said = [{"role": "user", "content": "Go."}]
            client.messages.create(model=model, messages=said, max_tokens=9, stream=True).close()

    assert harness.session(*options, env=UNSET | env, model=model).prompt()["model"] == model

    def essentials(request):
        headers = {name: request.headers.get(name) for name in COMPARED.split()}
        envelope = [request.body.get(name) for name in ("model", "stream", "anthropic_version")]
        return request.path.partition("?")[0], headers, envelope

    theirs, ours = map(essentials, harness.model.requests)
    if case == "anthropic key":
        theirs[1]["x-api-key"] = TOKEN  # ours also goes where older gateways look
    assert ours == theirs and TOKEN in str(ours[1])


@pytest.mark.parametrize("location", ["global", "us", "europe-west1"])
def test_a_clouds_own_address_is_the_sdks(location):
    env = {"AWS_DEFAULT_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": TOKEN}
    env |= {"ANTHROPIC_FOUNDRY_RESOURCE": "ours", "ANTHROPIC_FOUNDRY_API_KEY": TOKEN}
    env |= {"CLOUD_ML_REGION": location, "GOOGLE_CLOUD_LOCATION": location}
    with mock.patch.dict(os.environ, env | {"GOOGLE_CLOUD_PROJECT": "p"}, clear=True):
        clients = {  # none of them sends anything
            ("bedrock", "claude"): anthropic.AnthropicBedrockMantle(),
            ("bedrock", "gpt"): openai.OpenAI(provider=bedrock()),
            ("vertex", "claude"): anthropic.AnthropicVertex(),
            ("azure", "claude"): anthropic.AnthropicFoundry(),
        }
        if location != "us":  # which only Anthropic's SDK knows
            clients["vertex", "gpt"] = openai.OpenAI(provider=vertex(token_provider=str))
        for (provider, model), client in clients.items():
            address, _ = routes.address_of(provider, routes.route_to(provider, model))

            assert address == str(client.base_url).rstrip("/")


@pytest.mark.parametrize(
    ("options", "env", "path"),
    [
        ("", {"DEEPSEEK_BASE_URL": "\ufeffURL/ds\r\n", "DEEPSEEK_API_KEY": TOKEN}, "/ds"),
        ("", {"OPENROUTER_BASE_URL": "URL/api/v1", "OPENROUTER_API_KEY": TOKEN}, "/api/v1"),
        (
            "",
            {"GOOGLE_GEMINI_BASE_URL": "URL/g/", "GEMINI_API_KEY": "no", "GOOGLE_API_KEY": TOKEN},
            "/g/v1beta/openai",
        ),
        ("--provider ollama --model q", {"OLLAMA_HOST": "HOST", "OLLAMA_API_KEY": TOKEN}, "/v1"),
        (
            "--provider deepseek",
            {
                "ACP_HARNESS_BASE_URL": "URL/wins",
                "DEEPSEEK_BASE_URL": "URL/loses",
                "DEEPSEEK_API_KEY": TOKEN,
            },
            "/wins",
        ),
    ],
)
def test_a_vendors_variable_sends_key_and_code_to_the_gateway(harness, options, env, path):
    harness.model.will(say("Hi."))
    harness.session(*options.split(), env=UNSET | at_the_model(harness, env)).prompt()

    request = harness.model.last_request
    assert request.path == f"{path}/chat/completions"
    assert request.headers["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        ("", {"OPENAI_BASE_URL": "me:secret@gateway/v1"}, "OPENAI_BASE_URL is malformed"),
        ("", {"OPENAI_CUSTOM_HEADERS": "A: b\nsecret"}, "header 2 of OPENAI_CUSTOM_HEADERS"),
        ("--provider bedrock", {"ANTHROPIC_BEDROCK_BASE_URL": "URL"}, "names a gateway"),
        ("--provider bedrock", {"AWS_BEDROCK_BASE_URL": "URL"}, "set ANTHROPIC_BEDROCK_MANTLE"),
        (
            "--provider vertex --model gemini-3.8-flash",
            {"ANTHROPIC_VERTEX_BASE_URL": "URL", **GOOGLE},
            "names a gateway",
        ),
        ("--provider bedrock", {}, "set AWS_REGION or AWS_DEFAULT_REGION"),
        ("--provider bedrock", {"AWS_REGION": "elsewhere.test/"}, "to a plain name"),
        ("--provider vertex", GOOGLE, "or pass --key-command"),
        ("--provider azure --model m", {}, "set AZURE_OPENAI_ENDPOINT"),
        ("--key-command true", {}, "needs --provider or --base-url"),
    ],
)
def test_a_route_that_cannot_be_honoured_is_refused(harness, options, env, words):
    env = UNSET | {"OPENAI_API_KEY": "secret"} | at_the_model(harness, env)
    with pytest.raises(RpcError) as caught:
        harness.session(*options.split(), env=env)

    assert words in caught.value.message and "secret" not in caught.value.message


def test_headers_are_sent_and_shown_nowhere(harness):
    secrets = ("flag-secret", "variable-secret", "vendor-secret", "command-secret")
    env = {
        "ACP_HARNESS_HEADER": "\ufeffX-One: Bearer variable-secret\r\n\r\nanthropic-beta: mine\r\n",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Two: vendor-secret\nX-Three: loses",
        "ANTHROPIC_AUTH_TOKEN": "vendor-secret",
    }
    options = ["--provider", "anthropic", "--header", "x-three:flag-secret", "--pass-env", "*"]
    options += ["--key-command", "echo command-secret", "--log-level", "debug"]
    harness.model.will(bash("env"), fail(400, f"You sent {' and '.join(secrets)}"))
    session = harness.session(*options, env=env)

    assert session.failure().message.count("[redacted]") == 4
    request = harness.model.last_request
    sent = [request.headers[name] for name in ("x-one", "x-two", "x-three", "anthropic-beta")]
    assert sent == ["Bearer variable-secret", "vendor-secret", "flag-secret", "mine"]
    dumped = harness.cli("serve", *options, "--dump-config", env=env).stdout
    server = session.server
    shown = json.dumps([server.frames, session.events(), server.stderr_text, dumped, request.body])
    assert "provider" in dumped and not [secret for secret in secrets if secret in shown]


@pytest.mark.parametrize("line", ["secret", "A: secret\r\nB: c", "A b: secret", "A: sécret"])
def test_a_malformed_header_stops_the_start_and_is_not_repeated(harness, line):
    done = harness.cli("serve", "--header", line)

    assert done.returncode == 2 and "'Name: value'" in done.stderr and "cret" not in done.stderr


@pytest.mark.parametrize(
    ("provider", "given", "base"),
    [
        ("ollama", ":9", "http://localhost:9/v1"),
        ("ollama", "box.test/", "http://box.test:11434/v1"),
        ("ollama", "box.test/llm", "http://box.test:11434/llm/v1"),
        ("ollama", "[::1]", "http://[::1]:11434/v1"),
        ("ollama", "https://box.test", "https://box.test/v1"),
        ("azure", "https://r.test/openai/", "https://r.test/openai/v1"),
        ("azure", "https://r.test/openai/v1/", "https://r.test/openai/v1"),
        ("azure", "https://r.test/openai/responses?api-version=1", "https://r.test/openai/v1"),
        ("azure", "https://r.test/openai/deployments/d/chat", "https://r.test/openai/v1"),
    ],
)
def test_an_address_is_read_as_its_users_write_it(provider, given, base):
    name = "AZURE_OPENAI_ENDPOINT" if provider == "azure" else "OLLAMA_HOST"
    with mock.patch.dict(os.environ, {name: given}, clear=True):
        assert routes.address_of(provider, routes.route_to(provider, "m"))[0] == base


@pytest.mark.parametrize("provider", routes.PROVIDERS)
@pytest.mark.parametrize("model", ["claude", "gemini", "gpt"])
def test_every_key_and_every_address_with_a_password_is_a_secret(provider, model):
    with mock.patch.dict(os.environ, GOOGLE, clear=True):
        route = routes.route_to(provider, model)
        os.environ.update(dict.fromkeys(route.gateways, "https://me:pw@gateway.test"))

        assert {*route.keys, *route.gateways} <= set(routes.secret_variables())


@pytest.mark.parametrize(("switch", "path"), [("1", "/cloud"), ("0", "/vendor")])
def test_claude_codes_choice_of_a_cloud_wins_over_an_anthropic_key(harness, switch, path):
    env = {"CLAUDE_CODE_USE_BEDROCK": switch, "AWS_BEARER_TOKEN_BEDROCK": TOKEN}
    env |= {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "URL/cloud"}
    env |= {"ANTHROPIC_API_KEY": TOKEN, "ANTHROPIC_BASE_URL": "URL/vendor"}
    harness.model.will(say("Hi."))
    harness.session(env=UNSET | at_the_model(harness, env)).prompt()

    assert harness.model.last_request.path == f"{path}/v1/messages"


@pytest.mark.parametrize(
    "env",
    [{"ANTHROPIC_BASE_URL": "URL", "ANTHROPIC_AUTH_TOKEN": TOKEN}, {"CLAUDE_CODE_USE_VERTEX": "1"}],
)
def test_another_vendors_key_does_not_take_code_past_claudes_gateway(harness, env):
    other = {"OPENAI_API_KEY": TOKEN, "OPENAI_BASE_URL": "URL"}
    with pytest.raises(RpcError, match="choose one with --provider"):
        harness.session(env=UNSET | at_the_model(harness, env | other))


def test_a_gateway_to_a_cloud_takes_its_own_token_and_the_cloud_never_does(harness):
    env = UNSET | GOOGLE | {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_AUTH_TOKEN": TOKEN}
    with pytest.raises(RpcError, match="vertex needs a key"):
        harness.session(env=env)
    harness.model.will(say("Hi."))
    harness.session(env=env | {"ANTHROPIC_VERTEX_BASE_URL": harness.model.url}).prompt()

    assert harness.model.last_request.headers["authorization"] == f"Bearer {TOKEN}"
