// Workers, queues and recent runs.

import { api } from "./api.js";
import { badge, card, cells, clock, duration, fill, h, shortId, table } from "./dom.js";
import { go, here, linkTo } from "./place.js";

const SILENT_SECONDS = 5;

export function overviewPage() {
  const figures = h(".figures");
  const workers = table(["Worker", "Agents", "Slots"], workerRow, "No worker. Start one: runlane worker MODULE");
  const queues = table(["Agent", "Priority", "Depth", "Oldest"], queueRow, "Nothing is queued.");
  const runs = table(["Run", "Agent", "State", "User", "Sent", "Took"], runRow, "No runs to show.");
  const filter = h("input", { type: "search", placeholder: "Filter the last 100", ariaLabel: "Filter runs" });
  let recent = [];

  filter.oninput = () => {
    const wanted = filter.value.trim().toLowerCase();
    const matches = (run) => Object.values(run).some((v) => typeof v === "string" && v.toLowerCase().includes(wanted));
    runs.show(recent.filter(matches).map((run) => ({ ...run, isShown: run.id === here().run })));
  };

  async function refresh(status) {
    fill(figures, summary(status));
    workers.show(status.workers.map(({ silent_seconds: quiet, ...rest }) => ({ ...rest, isSilent: quiet > SILENT_SECONDS })));
    queues.show(status.queues);
    recent = await api("GET", "runs?limit=100");
    filter.oninput();
  }

  const fleet = h(".pair", card("Workers", workers.node), card("Queues", queues.node));
  return { node: [figures, fleet, card(["Recent runs", filter], runs.node)], refresh };
}

function summary({ workers, queues, inbox }) {
  const sum = (items, field) => items.reduce((total, item) => total + item[field], 0).toLocaleString();
  const oldest = Math.max(0, ...queues.map((queue) => queue.oldest_wait_seconds));
  const figures = {
    Workers: workers.length,
    Running: sum(workers, "running"),
    Queued: sum(queues, "depth"),
    "Oldest wait": queues.length ? duration(oldest) : "–",
    Inbox: inbox.toLocaleString(),
  };
  return Object.entries(figures).map(([label, value]) => h(".card", h("span.quiet", label), h("strong", value)));
}

function workerRow({ id, agents, running, slots, isSilent }) {
  const name = [isSilent && badge("failed", "silent"), h("code", { title: id }, id)];
  const served = h("span", { title: agents.join(", ") }, agents.length > 2 ? `${agents.length} agents` : agents.join(", "));
  return h("tr", cells(name, served, `${running} / ${slots}`));
}

function queueRow(queue) {
  return h("tr", cells(queue.agent, queue.priority, queue.depth.toLocaleString(), duration(queue.oldest_wait_seconds)));
}

function runRow(run) {
  const link = h("a", { href: linkTo({ run: run.id }), title: run.id }, h("code", shortId(run.id)));
  const agent = [run.agent, run.kind !== "request" && h("span.tag", run.task === "memory" ? "memory" : run.kind)];
  const took = run.finished_at && duration((new Date(run.finished_at) - new Date(run.created_at)) / 1000);
  const properties = { className: run.isShown ? "opens shown" : "opens", onclick: () => go({ run: run.id }) };
  return h("tr", properties, cells(link, agent, stateBadge(run), run.user_id, clock(run.created_at), took));
}

export function stateBadge({ state, waiting_for: reason }) {
  return badge(state, reason ? `${state}: ${reason}` : state);
}
