"""Every provider's ways to fail, as errors with a kind, a cause and a fix.

The status and the error's labels (its type, code and the like) decide. Its free text may repeat the
prompt, so it is read only for what servers say in no other way, such as an overflow.
"""

import json
import os
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from harness_core.api import ErrorKind, HarnessError, Request, parse_json
from harness_core.providers.endpoint import Endpoint
from harness_core.providers.reader import BadStream, Rejection, tokens
from harness_core.providers.transport import NoConnection, ProxyRefusal, Silence

_LABEL_FIELDS = ("type", "code", "error_code", "status", "reason", "quotaId")
# These are searched for in the labels.
_SPENT = (
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|budget_exceeded"
    r"|spend_limit_(exceeded|reached)|organization_usage_limit_exceeded|perday"
)
_RATE_LIMITED = r"rate[_ ]limit|resource_exhausted|too_many_requests"
_BAD_KEY = r"authentication_error|invalid_api_key|api_key_invalid|unauthenticated"
_BAD_REQUEST = r"invalid_request_error|invalid_prompt|permission_error|not_found_error"
_REFUSED = r"(misalignment|content)_policy_violation|(bio|cyber)_policy|content_filter"
# And this in the labels and the text.
_OVERFLOW = (
    r"context[_ ](length|window|size)[_ ](has been )?exceed|exceed_context_size_error"
    r"|exceeds? (the )?(available )?context (window|size|limit)|request_too_large"
    r"|maximum (context (length|limit)|prompt length is|input length is|model length)"
    r"|(longer|greater) than the (model's )?context length|fit in context length"
    r"|context length (is|of) only|exceeds the maximum allowed input length"
    r"|(prompt|input) (is )?too long|reduce the length of the messages"
    r"|input tokens? (count|exceeds? the (configured )?limit)|number of tokens allowed"
    r"|exceeded model token limit|token limit exceeded|too many (input )?tokens"
    r"|prompt token count of \d+ exceeds|current length is \d+ while limit is"
    r"|tokens \+ `max_new_tokens` must be|range of input length should be"
)
# And these in the text alone.
_NO_CREDIT = "your credit balance is too low"
_INVALID_KEY = "^api key not valid"
_TELLING = "|".join([_OVERFLOW, _NO_CREDIT, _INVALID_KEY, _RATE_LIMITED, _BAD_REQUEST])

_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")  # by the version of OpenSSL
_TRY_LATER = "try again later, or check the provider's status"


class ProviderError(HarnessError):
    retry_after: float | None = None  # the seconds that the provider asked us to wait
    overloaded = False
    is_refusal = False  # the provider's policy forbids the request
    complaint = ""  # the whole error object, if it may blame a part of the request
    adapted = False  # the next attempt will differ, in a way that should cure this


def explained(endpoint: Endpoint, request: Request, cause: Exception) -> ProviderError:
    config = endpoint.config
    match cause:
        case Rejection():
            try:
                return _rejected(endpoint, request, cause)
            except RecursionError as too_deep:  # decoders go deeper than Python code can follow
                return explained(endpoint, request, too_deep)
        case BadStream():
            return _bad_stream(endpoint, cause)
        case RecursionError():
            return _bad_stream(endpoint, BadStream("an event is nested too deep"))
        case NoConnection():
            what = f"accepted no connection in {config.connect_seconds:g} s"
            return _overdue(endpoint, what, "connect_seconds")
        case Silence():
            return _overdue(endpoint, f"sent nothing for {config.idle_seconds:g} s", "idle_seconds")
        case TimeoutError():
            what = f"did not finish its reply in {config.reply_seconds:g} s"
            return _overdue(endpoint, what, "reply_seconds")
    return _broken_connection(endpoint, cause)


def _rejected(endpoint: Endpoint, request: Request, rejection: Rejection) -> ProviderError:
    error, status, headers = _error_object(rejection.body), rejection.status, rejection.headers
    is_page = bool(re.search("html|xml", headers.get("content-type", "")))
    labels, said = " ".join(_labels(error)).lower(), _words(error)
    if is_page:
        said = re.sub(r"<[^<>]*>", " ", said)
    text = _without_echo(said, request).lower()
    heading = f"answered HTTP {status}"
    if status == 200:
        heading, status = "reported an error", _implied_status(error, labels or text)
    elif "location" in headers:
        heading += f" (moved to {endpoint.quote(headers['location'].partition('?')[0])})"
    wait = _retry_after(headers, error)
    kind, retryable, fix = _classify(endpoint, status, labels, text, told_to_wait=wait is not None)
    if kind in ("provider", "rate_limit") and (advice := headers.get("x-should-retry")):
        retryable = advice == "true"
    quoted = endpoint.quote(said)
    problem = f"{endpoint.label} {heading}" + (f": {quoted}" if quoted else "")
    failure = ProviderError(kind, f"{problem}; {fix}", retryable=retryable)
    failure.retry_after = wait
    # Some servers refuse a request with a 500. An error page or a model's bad call refuses nothing.
    if not retryable or (status == 500 and not is_page):
        failure.complaint = error if isinstance(error, str) else json.dumps(error)
    failure.overloaded = status in (503, 529) or "overloaded" in labels
    failure.is_refusal = bool(re.search(_REFUSED, labels))
    return failure


def _bad_stream(endpoint: Endpoint, error: BadStream) -> ProviderError:
    fix = _TRY_LATER if error.retryable else "check --base-url and --model"
    problem = f"{endpoint.label} gave no usable reply: {endpoint.quote(str(error))}; {fix}"
    return ProviderError("provider", problem, retryable=error.retryable)


def _overdue(endpoint: Endpoint, what: str, setting: str) -> ProviderError:
    fix = f"try again later, or raise {setting} in the row 'provider'"
    return ProviderError("timeout", f"{endpoint.label} {what}; {fix}", retryable=True)


def _broken_connection(endpoint: Endpoint, error: Exception) -> ProviderError:
    cause = _root_cause(error)
    reason, retryable = str(cause) or type(cause).__name__, True
    fix = "check that it is running, and that --base-url and any proxy variables are right"
    if isinstance(cause, ssl.SSLCertVerificationError):
        reason, retryable = f"its certificate is not trusted ({cause.verify_message})", False
        fix = "check the address, or set SSL_CERT_FILE to the PEM file of its authority"
    elif isinstance(cause, ssl.SSLError) and cause.reason in _NOT_TLS:
        reason, retryable, fix = "it does not speak TLS", False, "try http:// in the address"
    elif isinstance(cause, ConnectionError) and cause.errno:
        reason = os.strerror(cause.errno).lower()
    elif isinstance(error, ProxyRefusal):
        retryable = not reason.startswith("4")
        fix = "check the proxy's address and password, or list the host in NO_PROXY"
    problem = f"the connection to {endpoint.label} failed: {endpoint.quote(reason)}; {fix}"
    return ProviderError("provider", problem, retryable=retryable)


def _implied_status(error: object, labels: str) -> int:
    """Of an error in a stream, which came too late to have one."""
    if 400 <= (code := tokens(error, "code") or 0) < 600:
        return code
    if re.search(_RATE_LIMITED, labels):
        return 429
    return 400 if re.search(_BAD_REQUEST, labels) else 500


def _classify(
    endpoint: Endpoint, status: int, labels: str, text: str, *, told_to_wait: bool
) -> tuple[ErrorKind, bool, str]:
    """The kind, whether to retry, and the fix. The order matters: rate limits speak of tokens."""
    unpaid = (status == 402 and not told_to_wait) or _NO_CREDIT in text
    if unpaid or re.search(_SPENT, labels):
        return "quota", False, "add credit or raise the account's limit, or use another provider"
    if status in (401, 403) or re.search(_BAD_KEY, labels) or re.search(_INVALID_KEY, text):
        return "auth", False, f"check that {endpoint.key_source} gives a key for this model"
    if status in (402, 429) or (status != 413 and re.search(_RATE_LIMITED, labels)):
        return "rate_limit", True, "wait, or run fewer sessions at once"
    if status == 413 or (status in (400, 422, 500) and re.search(_OVERFLOW, f"{labels} {text}")):
        fix = "set --context-window to the model's true window, or send less"
        return "context_overflow", False, fix
    if status in (408, 409) or status >= 500 or "tool_use_failed" in labels:  # Groq's: a bad call
        return "provider", True, _TRY_LATER
    if status == 407:
        return "provider", False, "put the proxy's user and password in its variable"
    if status in (404, 405) or status < 400:
        fix = "check --model and --base-url, which most often ends in /v1"
        if endpoint.label.endswith("/responses"):
            fix += "; a server that has only Chat Completions needs --provider openai-compatible"
        return "provider", False, fix
    return "provider", False, "check --model, --reasoning-effort and the provider's settings"


def _error_object(body: object) -> object:
    if isinstance(body, str):
        with suppress(ValueError):
            body = parse_json(body)
    if isinstance(body, list) and body:  # Google's wrapper
        body = body[0]
    return body.get("error") or body if isinstance(body, dict) else body


def _labels(error: object) -> Iterator[str]:
    if isinstance(error, list):
        for each in error:
            yield from _labels(each)
    elif isinstance(error, dict):
        yield from (error[name] for name in _LABEL_FIELDS if isinstance(error.get(name), str))
        for name in ("details", "violations", "innererror"):
            yield from _labels(error.get(name))


def _words(error: object) -> str:
    match error:
        case {"message": str(message), "metadata": {"raw": str(upstream)}}:  # OpenRouter
            return f"{message}: {upstream}"
        case {"message": str(message)} | {"detail": str(message)}:
            return message
    return error if isinstance(error, str) else json.dumps(error)


def _without_echo(said: str, request: Request) -> str:
    """A prompt that could not mislead stays in: "ok" must not be taken out of "token"."""
    prompts = (each.content for each in reversed(request.messages) if each.role == "user")
    prompt = next(prompts, "")
    is_echoed = prompt in said and re.search(_TELLING, prompt.lower())
    return said.replace(prompt, "") if is_echoed else said


def _retry_after(headers: Mapping[str, str], error: object) -> float | None:
    given = headers.get("retry-after", "")
    match error:
        case {"details": list(details)} if not given:  # Google's, such as "7s"
            delays = (x["retryDelay"] for x in details if isinstance(x, dict) and "retryDelay" in x)
            given = str(next(delays, "")).removesuffix("s")
    for value, unit in ((headers.get("retry-after-ms", ""), 0.001), (given, 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(given).timestamp() - time.time(), 0)
    return None


def _root_cause(error: BaseException) -> BaseException:
    """The system's own error, if the libraries have wrapped one."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno:
            return cause
        cause = cause.__cause__ or cause.__context__
    return error
