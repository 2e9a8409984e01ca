"""What the model sees of an MCP tool's result."""

import json
from base64 import b64decode
from contextlib import suppress

from mcp import types

from harness_core.api import Image, Result, Session, ToolError, image_from, parse_json, shape

MAX_IMAGES = 8


async def shown(session: Session, result: types.CallToolResult) -> Result:
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, Image)]
    structured = result.structured_content
    if structured is not None and not _repeats(result, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    if images:
        texts.append(f"[images: {len(images[:MAX_IMAGES])} of {len(images)}]")
    text = await shape(session, "\n".join(texts))
    return Result(text, result.is_error, images=tuple(images[:MAX_IMAGES]))


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(name=name, uri=uri):
            return f"[{name}]({uri})"
        case (
            types.ImageContent(data=data)
            | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data))
        ):
            with suppress(ValueError, ToolError):
                return image_from(b64decode(data), "it")
    return f"[{block.type} left out: only text and intact, ordinary images can be shown]"


def _repeats(result: types.CallToolResult, texts: list[str]) -> bool:
    """Most servers send the same twice. It must be an object, so they may wrap it in one field."""
    forms = [structured := result.structured_content]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    values: list[object] = []
    for text in texts:
        try:
            values.append(parse_json(text))
        except ValueError:
            values.append(text)
    blocks = [block.model_dump(by_alias=True, exclude_none=True) for block in result.content]
    shown_already = [texts, values, blocks, *texts, *values] if blocks else []
    return any(form in shown_already for form in forms)
