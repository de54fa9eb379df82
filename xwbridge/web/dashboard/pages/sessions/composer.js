// Where a prompt is written. The draft outlasts a reload, and sending it twice runs it once.

import { stream } from "../../lib/rpc.js";
import { form, textarea } from "../../parts/forms.js";

export const NO_AGENTS = [
  "No agent is set up",
  "Install Codex, OpenCode, Gemini CLI or Hermes where the daemon runs, log in to it, and restart the daemon.",
];

function randomId() {
  return [...crypto.getRandomValues(new Uint8Array(8))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");
}

/**
 * `options` is a node with more controls, which are part of the draft.
 * `params(id)` gives the task's other params, and `onSent` hears them once the turn is on disk.
 */
export function composer({ draftName, label, placeholder, action, options, beside, params, onSent }) {
  const slot = `draft ${draftName}`;
  const prompt = textarea({
    "aria-label": label,
    placeholder,
    required: true,
    spellcheck: "true",
    autocapitalize: "on",
  });
  const controls = [prompt, ...(options?.querySelectorAll("input, select") ?? [])];
  let draft = JSON.parse(sessionStorage.getItem(slot));
  draft?.values.forEach((value, index) => (controls[index].value = value));

  function keep() {
    draft = { values: controls.map((control) => control.value), id: randomId() };
    try {
      sessionStorage.setItem(slot, JSON.stringify(draft));
    } catch {
      // A draft too large to keep can still be sent.
      sessionStorage.removeItem(slot);
    }
  }

  for (const control of controls) control.addEventListener("input", keep);
  prompt.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) node.requestSubmit();
  });

  async function send() {
    const sent = draft;
    // `alwaysAsk`, because pasted text could hold the app's Full Access line.
    const task = {
      ...params(sent.id),
      taskPrompt: prompt.value,
      clientRequestId: sent.id,
      canApprove: true,
      alwaysAsk: true,
    };
    const result = await stream("session.message", task, () => true);
    if (result && !result.turnId) throw new Error(result.error);
    if (draft === sent) {
      prompt.value = "";
      sessionStorage.removeItem(slot);
    }
    onSent(task);
  }

  const node = form([prompt, options], action, send, { beside });
  node.classList.add("card", "composer");
  return node;
}
