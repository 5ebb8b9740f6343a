// Takes a conversation through AG-UI's own client, which checks every event. Prints each step.
const [modules, url, steps] = process.argv.slice(2);
const { HttpAgent } = require(`${modules}/@ag-ui/client`);

async function main() {
  let agent = new HttpAgent({ url, threadId: "t" });
  for (const [number, step] of JSON.parse(steps).entries()) {
    const types = [];
    if (step.reload) agent = new HttpAgent({ url, threadId: "t" });
    if (step.say) agent.addMessage({ id: `said-${number}`, role: "user", content: step.say });
    const resume = step.answer && agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...step.answer }));
    await agent.runAgent({ resume }, { onEvent: ({ event }) => void types.push(event.type) });
    const { messages, state, pendingInterrupts } = agent;
    console.log(JSON.stringify({ types, messages, state, interrupts: pendingInterrupts }));
  }
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
