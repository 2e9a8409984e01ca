// A parent on the official TypeScript SDK: AGENT OPTION_KIND TASK. SIGINT cancels the turn.
// It prints what the SDK decoded, in the shape of `acpx --format json`.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const [command, optionKind, task] = process.argv.slice(2);
const report = (frame) => console.log(JSON.stringify(frame));
const child = spawn(command, ["serve"], { stdio: ["pipe", "pipe", "inherit"] });
const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));

await acp
  .client({ name: "test-parent" })
  .onNotification("session/update", ({ params }) => report({ method: "session/update", params }))
  .onRequest("session/request_permission", ({ params }) => {
    report({ method: "session/request_permission", params });
    const { optionId } = params.options.find((option) => option.kind === optionKind);
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(stream, async (agent) => {
    await agent.request("initialize", { protocolVersion: acp.PROTOCOL_VERSION });
    const { sessionId } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [] });
    process.on("SIGINT", () => agent.notify("session/cancel", { sessionId }));
    const prompt = [{ type: "text", text: task }];
    report({ result: await agent.request("session/prompt", { sessionId, prompt }) });
  });
child.stdin.end();
