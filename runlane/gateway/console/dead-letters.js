// Refused messages, which can be corrected and sent again.

import { api } from "./api.js";
import { badge, button, clock, fill, h, keptList, notify } from "./dom.js";
import { go } from "./place.js";

export function deadLettersPage() {
  const list = h(".stack");
  const show = keptList(list, letterCard, h(".card.empty", "No message was refused in the last seven days."));
  return { node: list, refresh: async () => show(await api("GET", "dead-letters")) };
}

function letterCard(letter) {
  const body = h(".body");
  const summary = h("summary", badge("failed", letter.code), h("span", letter.message), h("span.quiet", clock(letter.time)));
  const node = h("details.card.letter", summary, body);
  const open = async () => fill(body, await editor(`dead-letters/${letter.id}`));
  node.addEventListener("toggle", () => {
    if (node.open && !body.hasChildNodes()) open().catch((error) => notify(error.message, true));
  });
  return node;
}

async function editor(path) {
  const text = h("textarea.code", { value: (await api("GET", path)).body, rows: 6, ariaLabel: "Message" });
  const original = text.value;
  const requeue = async () => {
    const { id } = await api("POST", `${path}/requeue`, text.value === original ? undefined : text.value);
    go({ run: id });
  };
  return [text, h(".row", button(".primary", "Requeue", requeue), button(".danger", "Drop", () => api("DELETE", path)))];
}
