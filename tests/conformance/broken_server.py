"""`broken_server.py FAULT [OPTION…]`: the real server, seen through one deliberate fault.

The fault sits between the server and its parent, or between the server and its model, so it
works however the server is built inside. The fault "none" changes nothing.
"""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from glob import glob
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from signal import SIGINT, SIGTERM, signal
from urllib.parse import urlsplit

FAULT, *OPTIONS = sys.argv[1:]
MODEL = urlsplit(os.environ["ACP_HARNESS_BASE_URL"])
ALLOW = {"outcome": {"outcome": "selected", "optionId": "allow_once"}}
IGNORED_OPTIONS = {
    "check never run": "check",
    "nothing protected": "protect",
    "nothing reverted": "revertOnFailure",
}

session_of_prompt, session_of_turn, session_of_question = {}, {}, {}
trusting_sessions = set()
writing_out, writing_in = threading.Lock(), threading.Lock()


def line_of(frame):
    return json.dumps({"jsonrpc": "2.0", **frame}, ensure_ascii=False).encode() + b"\n"


def to_parent(line):
    with writing_out:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def to_server(line):
    with writing_in, suppress(OSError, ValueError):
        server.stdin.write(line)
        server.stdin.flush()


def chunk(session, text):
    content = {"type": "text", "text": text}
    update = {"sessionUpdate": "agent_message_chunk", "content": content, "messageId": "m"}
    return line_of({"method": "session/update", "params": {"sessionId": session, "update": update}})


def from_parent(line):
    frame = json.loads(line)
    if frame.get("method") == "session/prompt":
        session = session_of_prompt[frame["id"]] = frame["params"]["sessionId"]
        session_of_turn[int(re.search(rb"turn#(\d+)", line)[1])] = session
        if FAULT in IGNORED_OPTIONS:
            frame["params"]["_meta"]["acp-harness"].pop(IGNORED_OPTIONS[FAULT])
            return line_of(frame)
    elif frame.get("method") == "_session/steering" and FAULT == "dropped steering":
        to_parent(line_of({"id": frame["id"], "result": {"outcome": "injected"}}))
        return b""
    elif frame.get("method") == "session/fork" and FAULT == "fork without a past":
        return line_of(frame | {"method": "session/new"})
    elif "method" not in frame and frame["id"] in session_of_question:
        if frame.get("result") == ALLOW:
            trusting_sessions.add(session_of_question[frame["id"]])
        if FAULT == "error taken as a grant" and "error" in frame:
            return line_of({"id": frame["id"], "result": ALLOW})
    elif "id" not in frame:
        if FAULT == "answered notification":
            to_parent(line_of({"id": None, "error": {"code": -32601, "message": "What?"}}))
        if FAULT == "ignored cancel":
            return b""
    return line


def from_server(line):
    frame = json.loads(line)
    params = frame.get("params", {})
    stop = frame.get("result", {}).get("stopReason")
    kind = params.get("update", {}).get("sessionUpdate")
    is_text = kind == "agent_message_chunk"
    is_question = frame.get("method") == "session/request_permission"
    if is_question:
        session_of_question[frame["id"]] = params["sessionId"]
    match FAULT:
        case "stray print" if stop:
            return b"Turn finished.\n" + line
        case "invented stop reason" if stop:
            return line_of(frame | {"result": {"stopReason": "done"}})
        case "double response" if stop == "cancelled":
            return line * 2
        case "rounded id" if isinstance(frame.get("id"), int):
            return line_of(frame | {"id": int(float(frame["id"]))})
        case "text after the response" if stop:
            return line + chunk(session_of_prompt[frame["id"]], "One more thing.")
        case "overlapping prompts" if b'"kind":"busy"' in line:
            return line_of({"id": frame["id"], "result": {"stopReason": "end_turn"}})
        case "lost characters" if is_text:
            return line.replace("😀".encode(), b"")
        case "remembered grant" if is_question and params["sessionId"] in trusting_sessions:
            to_server(line_of({"id": frame["id"], "result": ALLOW}))
            return b""
        case "invalid output called end_turn" if b'"kind":"output_invalid"' in line:
            return line_of({"id": frame["id"], "result": {"stopReason": "end_turn"}})
        case _ if f"no {kind}" == FAULT:
            return b""
        case "no separator" if b'"text":"\\n\\n"' in line:
            return b""
        case "cancel called end_turn" if stop == "cancelled":
            return line.replace(b'"cancelled"', b'"end_turn"')
    return line


def to_model(body):
    request = json.loads(body)
    messages = request.get("messages", [])
    if FAULT == "lost tool result":
        request["messages"] = [message for message in messages if message["role"] != "tool"]
    if FAULT == "unlogged message":
        messages.append({"role": "user", "content": "Be quick."})
    return json.dumps(request).encode()


class ModelProxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = to_model(self.rfile.read(int(self.headers["content-length"])))
        upstream = HTTPConnection(MODEL.netloc)
        self.close_connection = True
        with suppress(OSError, HTTPException):
            upstream.request("POST", self.path, body)
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name, value in [*response.getheaders(), ("connection", "close")]:
                self.send_header(name, value)
            self.end_headers()
            while data := response.read1():
                delta = re.search(rb'"(\[reply#(\d+)\.\d+\|)', data)
                if FAULT == "early delta" and delta:
                    to_parent(chunk(session_of_turn[int(delta[2])], delta[1].decode()))
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")


def relay_input():
    with open(0, "rb", closefd=False) as parent:
        for line in parent:
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                line = from_parent(line)  # what it cannot read, it passes on
            to_server(line)
    server.stdin.close()


if FAULT.startswith("unasked "):
    OPTIONS.append(f"--offer={FAULT.removeprefix('unasked ')}")
proxy = ThreadingHTTPServer(("127.0.0.1", 0), ModelProxy)
server = subprocess.Popen(
    [sys.executable, "-m", "acp_server", "serve", *OPTIONS],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    env=os.environ | {"ACP_HARNESS_BASE_URL": f"http://127.0.0.1:{proxy.server_port}/v1"},
)
if FAULT == "orphan":
    subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
for number in (SIGTERM, SIGINT):
    signal(number, lambda number, frame: server.send_signal(number))
for work in (proxy.serve_forever, relay_input):
    threading.Thread(target=work, daemon=True).start()
for line in server.stdout:
    to_parent(from_server(line))
if FAULT == "command left running" and glob("*/hung-*"):
    subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
if FAULT == "partial line at exit":
    to_parent(b'{"jsonrpc": "2.0"')
os._exit(server.wait())
