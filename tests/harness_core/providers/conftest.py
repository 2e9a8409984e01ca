import json

import pytest

from conformance.model import raw

KEY = "sk-test/0123456789abcdefghij"
KEY_VARIABLES = {
    "deepseek": "DEEPSEEK_API_KEY",
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "ollama": "OLLAMA_API_KEY",
    "openai-compatible": "ACP_HARNESS_API_KEY",
}


class Providers:
    """Sessions on any provider, all of them answered by the scripted model, with short waits."""

    key = KEY

    def __init__(self, harness):
        self.harness = harness
        self.name = "openai-compatible"

    def serve(self, *options, name=None, env=None, retry=None, **config):
        name = name or self.name
        retry = {"first_wait_seconds": 0.001} | (retry or {})
        patch = self.harness.patch(_row("provider", config) + _row("retry", retry))
        env = {KEY_VARIABLES[name]: KEY} | (env or {})
        return self.harness.serve("--provider", name, *patch, *options, env=env)

    def session(self, *options, **more):
        return self.serve(*options, **more).new_session()

    @staticmethod
    def stream(*events):
        """A reply of these events. Text and bytes go as they are, anything else as JSON data."""
        return raw(*map(_encoded, events))


def _row(name, config):
    fields = ", ".join(f"{key} = {json.dumps(value)}" for key, value in config.items())
    return f'[[rows]]\nid = "{name}"\nconfig = {{{fields}}}\n'


def _encoded(event):
    if not isinstance(event, str | bytes):
        event = f"data: {json.dumps(event)}\n\n"
    return event.encode() if isinstance(event, str) else event


@pytest.fixture
def providers(harness):
    return Providers(harness)


@pytest.fixture(params=["openai-compatible", "anthropic", "openai"])
def each_format(providers, request):
    providers.name = request.param
    return providers
