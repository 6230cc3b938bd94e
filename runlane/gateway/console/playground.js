// Tries an agent from a form, and saves the form's values as a preset.

import { api } from "./api.js";
import { button, card, h, keptList, notify } from "./dom.js";
import { schemaForm } from "./forms.js";
import { go } from "./place.js";

const presetPath = (key) => `presets/${encodeURIComponent(key)}`;

export function playgroundPage(place) {
  const picker = h("select", { ariaLabel: "Agent", onchange: () => go({ agent: picker.value, run: null }) });
  const option = ({ key, preset }) => h("option", { value: key }, preset ? `${key} (preset of ${preset.agent})` : key);
  const showOptions = keptList(picker, option, h("option", "no agents"));
  const body = h(".body");
  // Rebuilt only when the agent changes, as it does when `runlane dev` reloads.
  const showForm = keptList(body, agentForm, h("p.empty", "No worker has served an agent yet."));
  let key = place.agent;

  async function refresh() {
    const agents = await api("GET", "agents");
    const agent = agents.find((each) => each.key === key) ?? agents[0];
    showOptions(agents);
    if (agent && document.activeElement !== picker) picker.value = agent.key;
    key = agent?.key;
    showForm(agent ? [agent] : []);
  }

  return { node: h(".playground", card(["Playground", picker], body)), refresh };
}

function labelled(name, label, properties = {}) {
  const input = h("input", { name, ...properties });
  return { input, node: h("label", label, input) };
}

function agentForm(agent) {
  const input = schemaForm("input", agent.input_schema, { isOpen: true });
  const settings = schemaForm("settings", agent.settings_schema, { value: agent.preset?.settings });
  const prompt = schemaForm("prompt_input", agent.prompt_input_schema, { value: agent.preset?.prompt_input });
  const user = labelled("user_id", "user_id", { placeholder: "optional" });
  const conversation = labelled("conversation_id", "conversation_id", { placeholder: "optional" });
  const files = labelled("files", "files", { type: "file", multiple: true });
  const values = (isRequest) => ({ settings: settings.read(isRequest), prompt_input: prompt.read(isRequest) });

  const run = button(".primary", "Run", async () => {
    const [user_id, conversation_id] = [user, conversation].map((each) => each.input.value.trim() || undefined);
    const request = { agent: agent.key, input: input.read(true) ?? blankInput(agent), ...values(true) };
    const uploaded = await Promise.all([...files.input.files].map((file) => upload(file, user_id)));
    go({ run: (await api("POST", "runs", { ...request, user_id, conversation_id, files: uploaded })).id });
  });
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run.click();
  const form = h(
    "form.stack",
    { onkeydown },
    agent.description && h("p", agent.description),
    agent.tools.length > 0 && h("p.quiet", "Tools", agent.tools.map((name) => h("code.tag", name))),
    [input.node, prompt.node, settings.node, agent.accepts_files && files.node],
    h(".pair", user.node, conversation.node),
    h(".row", run, h("span.quiet", "Ctrl+Enter")),
  );
  return h(".stack", form, presetForm(agent, () => values(false)));
}

const blankInput = (agent) => (agent.input_schema.type === "string" ? "" : null);

async function upload(file, user_id) {
  const query = new URLSearchParams({ name: file.name, ...(user_id && { user_id }) });
  return (await api("POST", `files?${query}`, file)).id;
}

function presetForm({ key, preset }, values) {
  const name = h("input", { placeholder: "Preset's key", ariaLabel: "Preset's key", value: preset ? key : "" });
  const about = h("input", { placeholder: "Description", ariaLabel: "Description", value: preset?.description ?? "" });
  const save = button("", "Save preset", async () => {
    const saved = name.value.trim();
    if (!saved) throw new Error("Give the preset a key.");
    await api("PUT", presetPath(saved), { agent: preset?.agent ?? key, description: about.value, ...values() });
    notify(`Saved. Requests can now name the agent "${saved}".`);
    go({ agent: saved });
  });
  const remove = async () => {
    if (!confirm(`Delete "${key}"? Requests that name it will fail.`)) return;
    await api("DELETE", presetPath(key));
    go({ agent: preset.agent });
  };
  return h("form.row.preset", name, about, save, preset && button(".danger", "Delete", remove));
}
