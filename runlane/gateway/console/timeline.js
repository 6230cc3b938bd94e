// Turns a run's events into what happened, in order.

import { verdictControls } from "./approvals.js";
import { asText, clock, fill, h } from "./dom.js";

const compact = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export class Timeline {
  node = h("ol.timeline");
  #input = this.node.appendChild(h("li.input"));
  #texts = new Map(); // by type and step
  #calls = new Map();
  #asks = new Map();

  showInput(input) {
    if (!this.#input.hasChildNodes()) fill(this.#input, h(".label", "Input"), h(".text", asText(input)));
  }

  /** Types that this page does not know are ignored. */
  add(event) {
    switch (event.type) {
      case "started":
        return event.attempt > 1 && this.#entry("note", `Resumed, attempt ${event.attempt}`);
      case "chunk":
      case "reasoning":
        return this.#text(event).appendData(event.text);
      case "reset":
        return this.#reset(event.step);
      case "tool_call":
        return this.#call(event);
      case "tool_result":
        return this.#result(event);
      case "progress":
        return this.#entry("note", "Progress", h("pre", compact(event.data)));
      case "waiting":
        return this.#wait(event);
      case "completed":
      case "failed":
      case "cancelled":
        return this.#end(event);
    }
  }

  #entry(kind, label, ...content) {
    return this.node.appendChild(h(`li.${kind}`, h(".label", label), content));
  }

  #text({ type, step }) {
    const key = `${type} ${step}`;
    if (!this.#texts.has(key)) {
      this.#texts.set(key, new Text());
      this.#entry(type, type === "chunk" ? "Text" : "Reasoning", h(".text", this.#texts.get(key)));
    }
    return this.#texts.get(key);
  }

  #reset(step) {
    for (const key of [`chunk ${step}`, `reasoning ${step}`]) {
      this.#texts.get(key)?.parentElement.closest("li").remove();
      this.#texts.delete(key);
    }
    this.#entry("note", "A step's text was withdrawn");
  }

  /** A call's approval and result appear under it, whatever happened in between. */
  #call({ call_id, name, arguments: given }) {
    if (!this.#calls.has(call_id)) {
      this.#calls.set(call_id, this.#entry("tool", ["Tool ", h("code", name)], given && h("pre", compact(given))));
    }
    return this.#calls.get(call_id);
  }

  #result(event) {
    this.#asks.get(event.call_id)?.remove();
    this.#call(event).append(event.error ? h("pre.error", event.error) : h("pre.result", compact(event.result ?? null)));
  }

  #wait(event) {
    if (event.reason !== "approval") return this.#entry("note", `Waiting: ${event.reason}`);
    const ask = h(".ask", h("span", `Needs approval by ${clock(event.expires_at)}`), verdictControls(event));
    this.#asks.set(event.call_id, this.#call(event).appendChild(ask));
  }

  #end({ type, output, error, usage, finish_reason: cutShort }) {
    for (const ask of this.#asks.values()) ask.remove();
    const spent = usage && h("span.quiet", ` ${usage.input_tokens} tokens in, ${usage.output_tokens} out`);
    if (type === "cancelled") return this.#entry(type, "Cancelled");
    if (type === "failed") return this.#entry(type, [`Failed: ${error.code}`, spent], h("pre.error", error.message));
    const isShown = [...this.#texts].some(([key, text]) => key.startsWith("chunk") && text.data === output);
    const label = [cutShort ? `Completed (${cutShort})` : "Completed", spent];
    this.#entry(type, label, !isShown && h(typeof output === "string" ? ".text" : "pre", asText(output)));
  }
}
