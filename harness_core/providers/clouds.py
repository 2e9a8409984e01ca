"""The ways to Bedrock, Vertex and Azure. A cloud serves each vendor's models in their own format.

In an address, `{A|B}` stands for the first of these variables that is set.
"""

import re
from urllib.parse import quote

from harness_core.api import HarnessError
from harness_core.providers.routes import CLOUD_GATEWAYS, CLOUD_KEYS, Route, variable

_BEDROCK = "https://bedrock-mantle.{AWS_REGION|AWS_DEFAULT_REGION}.api.aws"
_LOCATION = "{CLOUD_ML_REGION|GOOGLE_CLOUD_LOCATION}"
_VERTEX = f"https://{_LOCATION}-aiplatform.googleapis.com/v1"
_PROJECT = "/projects/{ANTHROPIC_VERTEX_PROJECT_ID|GOOGLE_CLOUD_PROJECT}/locations/" + _LOCATION
_FOUNDRY = "https://{ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com/anthropic"
_VERTEX_HOSTS = {  # the locations that are not one region
    "//global-aiplatform.": "//aiplatform.",
    "//us-aiplatform.": "//aiplatform.us.rep.",
    "//eu-aiplatform.": "//aiplatform.eu.rep.",
}


def route_to(cloud: str, model: str) -> Route:
    keys, is_claude = CLOUD_KEYS[cloud], "claude" in model.lower()
    if cloud == "bedrock":
        if is_claude:
            gateway = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
            return Route("anthropic", f"{_BEDROCK}/anthropic", keys, (gateway,))
        return Route("responses", f"{_BEDROCK}/openai/v1", keys, ("AWS_BEDROCK_BASE_URL",))
    if cloud == "vertex":
        if is_claude:
            name = quote(model, safe="@")
            path = f"{_filled(_PROJECT)}/publishers/anthropic/models/{name}:streamRawPredict"
            return Route("anthropic", _VERTEX, keys, ("ANTHROPIC_VERTEX_BASE_URL",), path=path)
        if "gemini" in model.lower():
            return Route("chat", f"{_VERTEX}{_PROJECT}/endpoints/openapi", keys)
        return Route("responses", f"{_VERTEX}{_PROJECT}/publishers/openai/v1", keys)
    # A deployment may have any name, so with only Foundry's variables it is taken for Claude.
    foundry = variable("ANTHROPIC_FOUNDRY_RESOURCE") or variable("ANTHROPIC_FOUNDRY_BASE_URL")
    if is_claude or (foundry and not variable("AZURE_OPENAI_ENDPOINT")):
        return Route("anthropic", _FOUNDRY, CLOUD_KEYS["foundry"], ("ANTHROPIC_FOUNDRY_BASE_URL",))
    return Route("responses", None, keys, ("AZURE_OPENAI_ENDPOINT",), "/openai/v1")


def own_address(cloud: str, template: str, fix: str) -> str:
    """Whoever names any gateway to a cloud wants nothing sent straight there."""
    name = next(filter(variable, CLOUD_GATEWAYS[cloud]), None)
    if name and cloud != "azure":  # whose variables name its own resources as well
        problem = f"{name} names a gateway to an API that is not the one used for this model"
        raise HarnessError("config", f"{problem}; {fix}, or unset it to go to {cloud} directly")
    address = _filled(template)
    for regional, wider in _VERTEX_HOSTS.items():
        address = address.replace(regional, wider)
    return address


def _filled(template: str) -> str:
    def value(placeholder: re.Match[str]) -> str:
        names = placeholder[1].split("|")
        found = next(filter(None, map(variable, names)), "")
        if not re.fullmatch(r"\w[\w.:-]*", found, re.ASCII):
            fix = f"set {' or '.join(names)} to a plain name"
            raise HarnessError("config", f"a part of the provider's address is missing; {fix}")
        return found

    return re.sub(r"\{(.+?)\}", value, template)
