"""What is known of each provider and its models."""

import re
from typing import Literal

import msgspec

COMPATIBLE = "openai-compatible"
UNKNOWN_WINDOW = 128_000


class Vendor(msgspec.Struct, frozen=True):
    wire: Literal["chat", "anthropic", "responses"]  # the module that speaks its format
    base_url: str | None
    key_variable: str
    model: str | None = None
    needs_key: bool = True


VENDORS = {
    "deepseek": Vendor("chat", "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-flash"),
    "openai": Vendor("responses", "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.1-terra"),
    "anthropic": Vendor(
        "anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "claude-sonnet-5-6"
    ),
    "gemini": Vendor(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "gemini-3.8-flash",
    ),
    "openrouter": Vendor(
        "chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "anthropic/claude-sonnet-5.6"
    ),
    "ollama": Vendor("chat", "http://localhost:11434/v1", "OLLAMA_API_KEY", needs_key=False),
    COMPATIBLE: Vendor("chat", None, "ACP_HARNESS_API_KEY", needs_key=False),
}

# By the start of the model's name, after any "vendor/". The first match wins.
_WINDOWS = (
    (r"deepseek-(flash|v4)", 1_048_576),
    (r"gemini-[23]", 1_048_576),
    (r"gpt-6", 922_000),
    (r"gpt-5", 272_000),
    (r"claude-[a-z]+-5", 1_000_000),
    (r"claude-", 200_000),
)


def context_window(model: str) -> int:
    name = model.rpartition("/")[2].lower()
    return next((size for start, size in _WINDOWS if re.match(start, name)), UNKNOWN_WINDOW)
