// The panel for one run: its state, its live timeline and its recorded steps.

import { api, follow, runPath } from "./api.js";
import { asText, button, duration, fill, h, keptList, shortId } from "./dom.js";
import { stateBadge } from "./overview.js";
import { go, linkTo } from "./place.js";
import { Timeline } from "./timeline.js";

const FOLLOW_WITHIN_PX = 60;

export function runPanel(id) {
  const head = h("div"), steps = h(".steps"), timeline = new Timeline(), closing = new AbortController();
  const showHead = keptList(head, heading), showSteps = keptList(steps, stepRow, h("span"));
  const body = h(".body.scrolls", timeline.node, steps);
  let hasEnded = false;

  async function refresh() {
    if (hasEnded) return;
    const run = await api("GET", runPath(id)).catch(() => null); // `follow` reports a missing run
    if (!run || hasEnded) return;
    const { steps: recorded, input, final, ...rest } = run;
    hasEnded = Boolean(final);
    showHead([rest]);
    timeline.showInput(input);
    showSteps(placedInTime(recorded));
  }

  function show(events) {
    const isAtEnd = body.scrollHeight - body.scrollTop - body.clientHeight < FOLLOW_WITHIN_PX;
    events.forEach((event) => timeline.add(event));
    if (isAtEnd) body.scrollTop = body.scrollHeight;
    if ("time" in events.at(-1)) refresh(); // only final events have one
  }

  follow(id, closing.signal, show).catch((error) => {
    hasEnded = true;
    fill(body, h("p.empty", error.message));
  });
  return { node: h("section.card.panel", head, body), refresh, close: () => closing.abort() };
}

function heading(run) {
  const path = runPath(run.id);
  const cancel = !run.finished_at && button(".danger", "Cancel", () => api("POST", `${path}/cancel`));
  const canRetry = ["failed", "cancelled"].includes(run.state) && run.kind !== "child";
  const retry = canRetry && button("", "Retry", async () => go({ run: (await api("POST", `${path}/retry`)).id }));
  const facts = {
    run: run.id,
    user: run.user_id,
    conversation: run.conversation_id,
    group: run.group,
    job: run.task,
    parent: run.parent_id && h("a", { href: linkTo({ run: run.parent_id }) }, shortId(run.parent_id)),
    metadata: Object.keys(run.metadata).length > 0 && JSON.stringify(run.metadata),
  };
  const listed = Object.entries(facts).map(([name, value]) => value && h("span", `${name} `, h("code", value)));
  const actions = h("span.row", cancel, retry, button("", "Close", () => go({ run: null })));
  return h("div", h("h2", h("span.row", run.agent, stateBadge(run)), actions), h(".facts.quiet", listed));
}

function placedInTime(steps) {
  const start = (step) => (new Date(step.began_at) - new Date(steps[0].began_at)) / 1000;
  const total = steps.reduce((latest, step) => Math.max(latest, start(step) + step.seconds), 0.001);
  return steps.map((step) => ({ ...step, left: start(step) / total, width: step.seconds / total }));
}

function stepRow(step) {
  const bar = h(`i.${step.state}`);
  Object.assign(bar.style, { marginLeft: `${step.left * 97}%`, width: `${step.width * 97}%` });
  const tokens = step.usage ? step.usage.input_tokens + step.usage.output_tokens : 0;
  const cost = [step.state === "open" ? "open" : duration(step.seconds), tokens && `${tokens} tok`].filter(Boolean);
  const name = h("span", h("span.quiet", `${step.kind} `), step.name);
  const summary = h("summary", name, h("span", bar), h("span.quiet", cost.join(", ")));
  return h("details", summary, h("pre", step.error ?? asText(step.result)));
}
