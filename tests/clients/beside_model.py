"""Run the command in argv with a model for the agent that it starts, in the same namespace.

A task that is a JSON object is a `bash` call's arguments, and the answer is the call's result.
"""

import json
import os
import subprocess
import sys

from conformance.model import ScriptedModel, call, say


def respond(request):
    last = request.messages[-1]
    if last.role == "tool":
        return say(f"Result: {last.text}")
    if last.text.startswith("{"):
        return call("bash", **json.loads(last.text))
    return say("Hello.")


with ScriptedModel() as model:
    model.respond = respond
    settings = {"ACP_HARNESS_BASE_URL": model.url, "ACP_HARNESS_MODEL": "scripted"}
    status = subprocess.call(sys.argv[1:], env=os.environ | settings)
sys.exit(status)
