"""An agent on the official SDK, with habits that acp-harness lacks. The prompt picks one."""

import asyncio

import acp
from acp import schema


def words(text):
    return schema.TextContentBlock(type="text", text=text)


def said(text):
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=words(text))


class Other:
    def on_connect(self, client):
        self.client = client
        self.cancelled = asyncio.Event()

    async def initialize(self, **_):
        return acp.InitializeResponse(protocol_version=1)

    async def new_session(self, **_):
        return acp.NewSessionResponse(session_id="only")

    async def cancel(self, **_):
        self.cancelled.set()

    async def prompt(self, prompt, session_id, **_):
        async def send(update):
            await self.client.session_update(session_id=session_id, update=update)

        task = prompt[0].text
        if task == "wait":
            await self.cancelled.wait()
            return acp.PromptResponse(stop_reason="cancelled")
        if task == "fail":
            raise RuntimeError("it broke")
        await send(
            schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=words("Hmm."))
        )
        await send(said("Let me look."))
        await send(
            schema.ToolCallStart(session_update="tool_call", tool_call_id="call", title="Look")
        )
        try:
            await self.client.read_text_file(session_id=session_id, path="/file")
        except acp.RequestError as error:
            await send(said(f"{error.code} "))
        answer = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id="call"),
            options=[
                schema.PermissionOption(option_id=f"{kind}!", name=kind, kind=kind)
                for kind in task.split()
            ],
        )
        await send(said(getattr(answer.outcome, "option_id", "none")))
        return acp.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Other()))
