"""The way to each provider, read from the variables that the vendor's own SDK reads."""

import os
import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from harness_core.api import HarnessError

COMPATIBLE = "openai-compatible"
BEARER: tuple[str, ...] = ("authorization",)

_HEADER_LINE = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:([\t -~]*)", re.ASCII)
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "accept-encoding", "connection")
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


class Route(msgspec.Struct, frozen=True):
    wire: Literal["chat", "anthropic", "responses"]  # the module that speaks its format
    address: str | None
    keys: dict[str, tuple[str, ...]]  # variables, best first, each with the headers that carry it
    gateways: tuple[str, ...] = ()  # variables, of which the first that is set replaces `address`
    below_gateway: str = ""  # where the API lies, if those variables name a server's root
    path: str | None = None  # of a request, if it is not the format's own
    needs_key: bool = True


ROUTES = {
    "deepseek": Route(
        "chat", "https://api.deepseek.com", {"DEEPSEEK_API_KEY": BEARER}, ("DEEPSEEK_BASE_URL",)
    ),
    "openai": Route(
        "responses",
        "https://api.openai.com/v1",
        {"OPENAI_API_KEY": BEARER},
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ),
    "anthropic": Route(
        "anthropic",
        "https://api.anthropic.com",
        # The SDK sends a key as a bearer token, and older gateways look in x-api-key.
        {"ANTHROPIC_API_KEY": ("x-api-key", *BEARER), "ANTHROPIC_AUTH_TOKEN": BEARER},
        ("ANTHROPIC_BASE_URL",),
    ),
    "gemini": Route(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        {"GOOGLE_API_KEY": BEARER, "GEMINI_API_KEY": BEARER},
        ("GOOGLE_GEMINI_BASE_URL",),
        "/v1beta/openai",
    ),
    "openrouter": Route(
        "chat",
        "https://openrouter.ai/api/v1",
        {"OPENROUTER_API_KEY": BEARER},
        ("OPENROUTER_BASE_URL",),
    ),
    "ollama": Route(
        "chat",
        "http://localhost:11434/v1",
        {"OLLAMA_API_KEY": BEARER},
        ("OLLAMA_HOST",),
        "/v1",
        needs_key=False,
    ),
    COMPATIBLE: Route("chat", None, {"ACP_HARNESS_API_KEY": BEARER}, needs_key=False),
}
CLOUDS = ("bedrock", "vertex", "azure")  # their routes are in clouds.py
PROVIDERS = (*ROUTES, *CLOUDS)
DEFAULT_MODELS = {
    "deepseek": "deepseek-flash",
    "openai": "gpt-6.1-terra",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-3.8-flash",
    "openrouter": "anthropic/claude-sonnet-5.6",
    "bedrock": "anthropic.claude-sonnet-5-6",
    "vertex": "claude-sonnet-5-6",
}
# These two are here because no command may see them, whichever provider is in use.
CLOUD_KEYS = {
    "bedrock": {"AWS_BEARER_TOKEN_BEDROCK": BEARER},
    "vertex": {"CLOUDSDK_AUTH_ACCESS_TOKEN": BEARER, "GOOGLE_OAUTH_ACCESS_TOKEN": BEARER},
    "azure": {"AZURE_OPENAI_AD_TOKEN": BEARER, "AZURE_OPENAI_API_KEY": ("api-key",)},
    "foundry": {
        "ANTHROPIC_FOUNDRY_AUTH_TOKEN": BEARER,
        "ANTHROPIC_FOUNDRY_API_KEY": ("x-api-key", "api-key"),
    },
}
CLOUD_GATEWAYS = {
    "bedrock": (
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        "AWS_BEDROCK_BASE_URL",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    ),
    "vertex": ("ANTHROPIC_VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    "azure": ("AZURE_OPENAI_ENDPOINT", "ANTHROPIC_FOUNDRY_BASE_URL"),
}
_SWITCHES = {
    "CLAUDE_CODE_USE_BEDROCK": "bedrock",
    "CLAUDE_CODE_USE_VERTEX": "vertex",
    "CLAUDE_CODE_USE_FOUNDRY": "azure",
}


def variable(name: str) -> str:
    """Without what a file of secrets leaves around a value: a BOM, quotes, a line ending."""
    return os.environ.get(name, "").strip("\ufeff\"' \t\r\n")


def secret_variables() -> list[str]:
    keys = {name for route in ROUTES.values() for name in route.keys}.union(*CLOUD_KEYS.values())
    gateways = {name for route in ROUTES.values() for name in route.gateways}
    gateways.update(*CLOUD_GATEWAYS.values())
    with_credentials = {name for name in gateways if re.search("[@?]", variable(name))}
    return sorted(keys | with_credentials | {"ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"})


def chosen_clouds() -> dict[str, str]:
    """Those that Claude Code is told to use, each with the variable that says so."""
    on = ("1", "true", "yes", "on")
    return {cloud: name for name, cloud in _SWITCHES.items() if variable(name).lower() in on}


def provider_with_a_key() -> str:
    """A cloud's keys choose nothing: they are often set for other purposes."""
    usual = {name: f"{name.upper()}_API_KEY" for name in ROUTES if name != COMPATIBLE}
    found = {name: key for name, key in usual.items() if variable(key)}
    # Whoever names a gateway or a cloud for Claude would not have code go elsewhere unasked.
    if variable("ANTHROPIC_AUTH_TOKEN") and (variable("ANTHROPIC_BASE_URL") or not found):
        found.setdefault("anthropic", "ANTHROPIC_AUTH_TOKEN")
    if clouds := chosen_clouds():
        found.pop("anthropic", None)
        found |= clouds
    if len(found) > 1:
        listed = ", ".join(f"{name} ({source})" for name, source in found.items())
        problem = f"several providers have a key: {listed}; choose one with --provider"
        raise HarnessError("config", problem)
    if not found:
        keys = ", ".join(usual[name] for name in usual if ROUTES[name].needs_key)
        fix = f"set one of {keys}, or pass --provider, or --base-url and --model"
        raise HarnessError("auth", f"no model is configured; {fix}")
    return next(iter(found))


def route_to(provider: str, model: str) -> Route:
    if provider in ROUTES:
        return ROUTES[provider]
    from harness_core.providers import clouds

    return clouds.route_to(provider, model)


def address_of(provider: str, route: Route) -> tuple[str, str | None]:
    """The API's base, and the variable that named it."""
    if name := next(filter(variable, route.gateways), None):
        address = variable(name)
        if name == "OLLAMA_HOST" and "://" not in address:
            address = _ollama_address(address)
        elif name == "AZURE_OPENAI_ENDPOINT":  # the portal shows the address of one request
            address = re.sub(r"/openai(/?$|/(deployments|responses)\b.*)", "", address)
        base, mark, query = address.partition("?")
        below = route.below_gateway
        return f"{base.rstrip('/').removesuffix(below)}{below}{mark}{query}", name
    fix = " or ".join([*(f"set {name}" for name in route.gateways), "pass --base-url"])
    if route.address is None:
        raise HarnessError("config", f"{provider} needs an address; {fix}")
    if provider in ROUTES:
        return route.address, None
    from harness_core.providers import clouds

    return clouds.own_address(provider, route.address, fix), None


def _ollama_address(given: str) -> str:
    """It may lack the host or the port, as it does the scheme."""
    host, slash, path = given.partition("/")
    if host.startswith(":"):
        host = f"localhost{host}"
    if not re.search(r":\d+$", host):
        host += ":11434"
    return f"http://{host}{slash}{path}"


def is_regional(provider: str, model: str) -> bool:
    """Whether a cloud keeps these requests to one area, for which it charges more."""
    if provider == "vertex":
        return (variable("CLOUD_ML_REGION") or variable("GOOGLE_CLOUD_LOCATION")) != "global"
    return provider == "bedrock" and not model.rpartition("/")[2].startswith("global.")


def vendor_headers(provider: str, route: Route) -> dict[str, str]:
    name, lines = "ANTHROPIC_CUSTOM_HEADERS", []
    if provider == "openai":
        name = "OPENAI_CUSTOM_HEADERS"
        lines = [f"{field}: {variable(v)}" for field, v in _OPENAI_ACCOUNT.items() if variable(v)]
    elif route.wire != "anthropic":
        return {}
    return parse_headers([*lines, *os.environ.get(name, "").split("\n")], name)


def parse_headers(lines: Iterable[str], origin: str) -> dict[str, str]:
    """The error never repeats a line, which may be a secret."""
    headers = {}
    for number, line in enumerate(filter(None, (x.strip("\ufeff \t\r") for x in lines)), 1):
        if not (field := _HEADER_LINE.fullmatch(line)):
            problem = f"header {number} of {origin} is malformed"
            raise HarnessError("config", f"{problem}; write it as 'Name: value', in ASCII")
        if (name := field[1].lower()) in _FRAMING_HEADERS:
            raise HarnessError("config", f"{origin} cannot set {name}; leave it out")
        headers[name] = field[2].strip()
    return headers
