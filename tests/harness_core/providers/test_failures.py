"""Error kinds, retries and deadlines."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

from conformance.model import fail, held, raw, say, stall
from harness_core.providers.backoff import wait_after
from harness_core.providers.retry import Config


def error(status, message="Failed.", headers=None, **fields):
    return fail(status, {"error": {"message": message, **fields}}, headers)


def google(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "0.01s"}]
    message = "You exceeded your current quota, check your plan and billing. Input token count"
    return fail(429, [{"error": {"code": 429, "message": message, "details": details}}])


def streamed(text):
    return raw(b'data: {"error": %s}\n\n' % text)


HTML = {"content-type": "text/html"}
PROMPT = "Explain the error 'prompt is too long'"
OVERFLOWS = """\
Your input exceeds the context window of this model
Input token exceed the limit
input length and `max_tokens` exceed context limit: 9 + 9 > 8
prompt too long; exceeded max context length by 9 tokens
Input is too long for requested model.
The input (9 tokens) is longer than the model's context length (8 tokens).
The decoder prompt (length 9) is longer than the maximum model length of 8.
This model's maximum prompt length is 8 but the request contains 9 tokens.
The number of tokens to keep from the initial prompt is greater than the context length
However, the model's context length is only 8 tokens
the model is loaded with context length of only 8 tokens, which is not enough
The prompt does not fit in context length
the request exceeds the available context size
Input length 9 exceeds the maximum allowed input length of 8 tokens.
Your request exceeded model token limit: 8
invalid params, context window exceeds limit
Please reduce the length of the messages or completion.
Prompt contains 9 tokens, too large for model with 8 maximum context length
prompt token count of 9 exceeds the limit of 8
Input tokens exceed the configured limit of 8 tokens
Current length is 9 while limit is 8
`inputs` tokens + `max_new_tokens` must be <= 8
model_context_window_exceeded""".splitlines()

# The reply, its kind, whether it is tried again, and words of the message.
CASES = [
    (error(400, "Bad field."), "provider", False, "HTTP 400: Bad field; check"),
    (fail(404, "<h1>Not Found</h1>", HTML), "provider", False, ": Not Found; check --model"),
    (fail(308, "", {"location": "/v2?k=1"}), "provider", False, "(moved to /v2)"),
    (fail(502, b"\xff" * 3_000_000), "provider", True, "HTTP 502"),
    (fail(500, "[" * 60_000), "provider", True, "HTTP 500"),
    (fail(401, "[" * 5_000 + "]" * 5_000), "auth", False, "HTTP 401"),
    (fail(503, {"error": "Loading model"}), "provider", True, "Loading model"),
    (error(408), "provider", True, "try again"),
    (error(409), "provider", True, "try again"),
    (error(500, headers={"x-should-retry": "false"}), "provider", False, "HTTP 500"),
    (error(400, headers={"x-should-retry": "true"}), "provider", True, "HTTP 400"),
    (error(400, metadata={"raw": "From upstream"}), "provider", False, "From upstream"),
    (error(403), "auth", False, "ACP_HARNESS_API_KEY"),
    (error(400, "API key not valid."), "auth", False, "API key not valid"),
    (error(402), "quota", False, "add credit"),
    (error(402, headers={"retry-after": "0"}), "rate_limit", True, "wait"),
    (error(400, "Your credit balance is too low"), "quota", False, "add credit"),
    (error(429, code="insufficient_quota"), "quota", False, "add credit"),
    (error(429, code="project_spend_limit_exceeded"), "quota", False, "add credit"),
    (error(429, details={"error_code": "enforced_spend_limit_reached"}), "quota", False, "limit"),
    (google("GenerateRequestsPerDayPerProject"), "quota", False, "current quota"),
    (google("GenerateRequestsPerMinutePerProject"), "rate_limit", True, "fewer sessions"),
    (error(429, "The prompt is too long for your rate"), "rate_limit", True, "wait"),
    (error(400, code="context_length_exceeded"), "context_overflow", False, "--context-window"),
    (error(400, "This model's maximum context length is 9"), "context_overflow", False, ""),
    (error(400, "prompt is too long: 9 > 8"), "context_overflow", False, ""),
    (error(400, "The input token count (9) exceeds"), "context_overflow", False, ""),
    (error(500, type="exceed_context_size_error"), "context_overflow", False, ""),
    *[(error(400, words), "context_overflow", False, "") for words in OVERFLOWS],
    (error(500, "Context size has been exceeded."), "context_overflow", False, ""),
    (error(400, "Bad input: 'Fix the rate limit bug'"), "provider", False, "HTTP 400"),
    (error(400, "Bad input: insufficient_quota, invalid_api_key"), "provider", False, "HTTP 400"),
    (error(400, f"Bad input: {PROMPT}"), "provider", False, "HTTP 400"),
    (error(400, code="tool_use_failed"), "provider", True, "try again"),
    (error(400, type="budget_exceeded"), "quota", False, "add credit"),
    (streamed(b'"Rate limit reached"'), "rate_limit", True, "wait"),
    (fail(413, ""), "context_overflow", False, ""),
    (streamed(b'{"code": "context_length_exceeded"}'), "context_overflow", False, ""),
    (streamed(b'{"code": 429, "message": "Busy"}'), "rate_limit", True, "reported an error: Busy"),
    (streamed(b'{"type": "invalid_request_error"}'), "provider", False, "invalid_request_error"),
    (fail(200, {"error": {"code": 401, "message": "Who?"}}), "auth", False, "Who?"),
    (fail(200, "<!doctype html>A sign-in page"), "provider", False, "not an event stream"),
    (raw(b"data: " + b"x" * (17 << 20)), "provider", False, "an event is over 16 MiB"),
    (say("x" * (33 << 20), deltas=33), "provider", False, "the reply is over 32 MiB"),
]


def test_each_failure_gets_its_kind_and_is_retried_only_if_that_can_help(providers, harness):
    no_compaction = harness.patch('[[rows]]\nid = "compaction"\ndisabled = true', "off.toml")
    server = providers.serve(*no_compaction, retry={"attempts": 2, "rate_limit_attempts": 2})
    for number, (reply, kind, retried, words) in enumerate(CASES):
        harness.model.requests.clear()
        harness.model.respond = lambda request, reply=reply: reply
        failure = server.new_session().failure(PROMPT)

        seen = failure.data["kind"], failure.data["retryable"], len(harness.model.requests)
        assert seen == (kind, retried, 1 + retried), (number, failure.message)
        assert words in failure.message and len(failure.message) < 1000


def test_a_short_prompt_is_not_taken_out_of_the_errors_words(providers, harness):
    harness.model.respond = lambda request: error(400, "The input token count (9) exceeds")

    assert providers.session().failure("ok").data["kind"] == "context_overflow"


def test_default_waits_outlast_a_minutes_rate_limit_and_give_up_sooner_on_the_rest():
    config = Config()

    def totals(attempts, asked=None):
        failures = range(1, attempts)
        return {sum(wait_after(n, asked, config) for n in failures) for _ in range(200)}

    assert min(totals(config.rate_limit_attempts)) > 90
    assert min(totals(config.rate_limit_attempts, asked=0.2)) > 90
    assert min(totals(config.rate_limit_attempts, asked=0)) > 90
    assert max(totals(config.attempts)) < 21
    assert len(totals(2)) > 100, "sessions that failed together must not return together"


@pytest.mark.parametrize("when", ["0", formatdate(0, usegmt=True)])
def test_retry_after_cannot_remove_the_back_off(providers, harness, when):
    harness.model.will(fail(500, headers={"retry-after": when}), say("Hi."))
    session = providers.session(retry={"first_wait_seconds": 0.2})
    session.prompt()

    first, second = session.events("request/start")
    assert second["time"] - first["time"] >= 200


@pytest.mark.parametrize(
    "reply", [error(403, code="cyber_policy"), streamed(b'{"code": "bio_policy"}')]
)
def test_an_error_of_policy_is_a_refusal(providers, harness, reply):
    harness.model.will(reply)

    assert providers.session().prompt()["stopReason"] == "refusal"


@pytest.mark.parametrize("busy", [fail(429), fail(529), streamed(b'{"type": "overloaded_error"}')])
def test_a_busy_provider_is_tried_for_longer_than_a_broken_one(providers, harness, busy):
    harness.model.will(*[busy] * 10, say("Through."))

    assert providers.session().prompt()["finalMessage"] == "Through."


@pytest.mark.parametrize(
    "busy",
    [
        fail(429, headers={"retry-after": "0.4"}),
        fail(429, headers={"retry-after-ms": "400"}),
        error(429, details=[{"violations": []}, {"retryDelay": "0.4s"}]),
    ],
)
def test_the_wait_that_a_provider_asks_for_is_kept(providers, harness, busy):
    harness.model.will(busy, say("Hi."))
    session = providers.session()
    session.prompt()

    first, second = session.events("request/start")
    assert second["time"] - first["time"] >= 400


def test_a_wait_that_is_too_long_is_left_to_the_parent(providers, harness):
    tomorrow = formatdate(time.time() + 86_400, usegmt=True)
    harness.model.will(fail(429, headers={"retry-after": tomorrow}))
    failure = providers.session().failure()

    assert (failure.data["kind"], failure.data["retryable"]) == ("rate_limit", True)
    assert "asks for a wait of 86" in failure.message


def test_cancel_ends_the_wait_before_a_retry(providers, harness):
    harness.model.will(fail(429, headers={"retry-after": "100"}))
    session = providers.session("--log-level", "debug")
    prompt = session.start_prompt()
    harness.wait_until(lambda: "retrying" in session.server.stderr_text)
    session.cancel()

    assert session.wait(prompt, timeout=10)["stopReason"] == "cancelled"


def test_a_silent_provider_meets_a_deadline_and_is_hung_up_on(providers, harness):
    harness.model.will(held(say("Never."), threading.Event()), stall(), stall("Some"))
    failure = providers.session(idle_seconds=0.2).failure()

    assert (failure.data["kind"], failure.data["retryable"]) == ("timeout", True)
    assert "sent nothing for 0.2 s" in failure.message and "idle_seconds" in failure.message
    assert [request.abandoned.wait(10) for request in harness.model.requests] == [True] * 3


def test_a_reply_that_trickles_for_ever_meets_a_deadline(providers, harness):
    harness.model.will(say("x" * 10_000, deltas=10_000, delay=0.02))
    failure = providers.session(reply_seconds=0.3, retry={"timeout_attempts": 1}).failure()

    assert failure.data["kind"] == "timeout" and "reply_seconds" in failure.message


def test_a_refused_connection_names_the_address(providers):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        failure = providers.session("--base-url", url).failure()

    assert (failure.data["kind"], failure.data["retryable"]) == ("provider", True)
    assert url in failure.message and "connection refused" in failure.message
