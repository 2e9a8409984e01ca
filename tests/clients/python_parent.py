"""A parent on the official Python SDK: AGENT OPTION_KIND TASK. SIGINT cancels the turn.

It prints what the SDK decoded, in the shape of `acpx --format json`.
"""

import asyncio
import json
import os
import signal
import sys

import acp
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock

AGENT, OPTION_KIND, TASK = sys.argv[1:]


def report(**frame):
    print(json.dumps(frame, default=lambda model: model.model_dump(by_alias=True)), flush=True)


class Parent:
    async def session_update(self, update, **_):
        report(method="session/update", params={"update": update})

    async def request_permission(self, tool_call, options, **_):
        report(method="session/request_permission", params={"toolCall": tool_call})
        chosen = next(option for option in options if option.kind == OPTION_KIND)
        outcome = AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        return RequestPermissionResponse(outcome=outcome)


async def main():
    async with acp.spawn_agent_process(Parent(), AGENT, "serve", env=os.environ) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = (await agent.new_session(cwd=os.getcwd(), mcp_servers=[])).session_id
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGINT, lambda: asyncio.create_task(agent.cancel(session_id=session))
        )
        prompt = [TextContentBlock(type="text", text=TASK)]
        report(result=await agent.prompt(session_id=session, prompt=prompt))


asyncio.run(main())
