// Tool calls that wait for a person.

import { api, runPath } from "./api.js";
import { asText, button, card, clock, fill, h, keptList, shortId } from "./dom.js";
import { linkTo } from "./place.js";

export function approvalsPage() {
  const list = h(".stack");
  const show = keptList(list, approvalCard, h(".card.empty", "No tool call waits for approval."));
  return { node: list, refresh: async () => show(await api("GET", "approvals")) };
}

function approvalCard(ask) {
  const link = h("a", { href: linkTo({ run: ask.run_id }) }, h("code", shortId(ask.run_id)));
  const about = h("span.quiet", "run ", link, `, expires ${clock(ask.expires_at)}`);
  return card([ask.name, about], h(".body", h("pre", asText(ask.arguments)), verdictControls(ask)));
}

export function verdictControls({ run_id, call_id }) {
  const reason = h("input", { placeholder: "Reason, if you deny it", ariaLabel: "Reason" });
  const answer = (approved) => async () => {
    await api("POST", `${runPath(run_id)}/approve`, { call_id, approved, reason: reason.value || null });
    fill(controls, h("span.quiet", approved ? "Approved." : "Denied."));
  };
  const controls = h(".row", button(".primary", "Approve", answer(true)), button(".danger", "Deny", answer(false)), reason);
  return controls;
}
