// An agent in another language that Keelwatch can kill: report each step, and obey the reply.
// Needs Node 18, KEELWATCH_URL and KEELWATCH_TOKEN.
import { randomUUID } from "node:crypto";

const run = { run_id: randomUUID(), agent: "refund" };

async function report(...events) {
  try {
    const reply = await fetch(`${process.env.KEELWATCH_URL}/v1/events`, {
      method: "POST",
      headers: { authorization: `Bearer ${process.env.KEELWATCH_TOKEN}` },
      body: JSON.stringify(events.map((event) => ({ ...run, id: randomUUID(), ...event }))),
      signal: AbortSignal.timeout(5000),
    });
    return reply.ok ? (await reply.json()).directives : [];
  } catch {
    return []; // A server that is down must not break the agent.
  }
}

let ending = { status: "completed" };
for (let step = 1; step <= 20 && ending.status === "completed"; step++) {
  console.log(`step ${step}`);
  const call = { tool: "lookup_order", args: { order_id: "Z-0" }, result: "no such order" };
  for (const { id, action, rule } of await report({ type: "tool_call", ...call })) {
    const isKill = action === "kill_agent";
    await report({ type: "action_result", directive_id: id, status: isKill ? "applied" : "declined" });
    if (isKill) ending = { status: "killed", reason: rule };
  }
}
await report({ type: "run_finished", ...ending });
console.log(ending.status);
