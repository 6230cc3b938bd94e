// Enqueues a request and follows its events, with a stock Redis client.
//
//   node ask.js support "Where is order 7?"   send a request, and print its answer as it comes
//   node ask.js --resume RUN_ID [SEQ]         follow a run from its start, or from after event SEQ

import { randomUUID } from "node:crypto";
import { createClient } from "redis";

const namespace = process.env.RUNLANE_NAMESPACE ?? "runlane";
const redis = createClient({ url: process.env.RUNLANE_REDIS_URL });
redis.on("error", (error) => console.error(`Redis: ${error.message || error.code}`));

async function enqueue(agent, input) {
  const id = randomUUID(); // choosing the id tells us where to listen, and makes sending again safe
  await redis.lPush(`${namespace}:inbox`, JSON.stringify({ id, agent, input }));
  return id;
}

// The log's entry ids are `<seq>-0`, so one blocking read both replays and follows.
async function* events(id, seq = 0) {
  for (;;) {
    const log = { key: `${namespace}:events:${id}`, id: `${seq}-0` };
    const reply = await redis.xRead(log, { BLOCK: 5000 }).catch((error) => {
      if (redis.isReady) throw error; // otherwise the client reconnects, and we read on from `seq`
    });
    for (const entry of reply?.[0].messages ?? []) {
      const event = JSON.parse(entry.message.event);
      seq = event.seq;
      yield event;
      if (["completed", "failed", "cancelled"].includes(event.type)) return;
    }
  }
}

async function follow(id, seq) {
  console.error(`run ${id}`);
  for await (const event of events(id, seq)) {
    if (event.type === "chunk") process.stdout.write(event.text);
    if (event.type === "reset") console.log(" [starting again]"); // a page would drop this step's text
    if (event.type === "completed") console.log(`\ncompleted: ${JSON.stringify(event.output)}`);
    if (event.type === "failed") console.error(`failed: ${event.error.code}: ${event.error.message}`);
    if (event.type === "cancelled") console.error("cancelled");
    process.exitCode = event.type === "completed" ? 0 : 1;
  }
}

const [first, second, seq] = process.argv.slice(2);
if (second === undefined) {
  console.error("usage: node ask.js AGENT TEXT | node ask.js --resume RUN_ID [SEQ]");
  process.exit(2);
}
await redis.connect();
await (first === "--resume" ? follow(second, seq) : follow(await enqueue(first, second)));
await redis.close();
