import { h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { go, to } from "../../lib/routes.js";
import { agents, rpc } from "../../lib/rpc.js";
import { badge, empty, header, rows, section, when } from "../../parts/blocks.js";
import { field, input, select, typed } from "../../parts/forms.js";
import { livePages } from "../../parts/lists.js";
import { composer, NO_AGENTS } from "./composer.js";

const EVERY_MS = 3000;

export async function sessionsPage({ me, signal }) {
  const usable = await agents(signal);
  const load = (cursor) => rpc("session.list", { cursor }, signal);
  return [
    header("Sessions", `These belong to ${me.owner}. A turn goes on when you close this page.`),
    usable.length ? newTask(usable, signal) : empty(...NO_AGENTS),
    section(
      "History",
      livePages(
        EVERY_MS,
        signal,
        load,
        sessionRows,
        empty("No sessions yet", "A task that you start shows here."),
      ),
    ),
  ];
}

export function sessionRows(sessions) {
  const row = ({ sessionId, title, provider, turnCount, status, updatedAt }) => ({
    href: to("sessions", sessionId),
    title: title || sessionId,
    about: [`${provider} · ${count(turnCount, "turn")} · `, when(updatedAt)],
    aside: status !== "idle" && badge(status),
  });
  return rows(sessions.map(row));
}

function newTask(usable, signal) {
  const options = usable.map(({ providerId, label, enabled }) => [
    providerId,
    enabled ? label : `${label} (unavailable)`,
  ]);
  const agent = select(options, usable.find((each) => each.enabled)?.providerId);
  // A draft may name an agent that has gone since.
  agent.required = true;
  const model = input({ placeholder: "The agent's own" });
  const directory = input({ placeholder: "A private workspace" });
  return composer({
    draftName: "of a new session",
    label: "Task",
    placeholder: "What should the agent do?",
    action: "Start",
    options: h(
      "div.inline",
      field("Agent", agent),
      field("Model", model),
      field("Directory", directory, "It has to be under workspace_roots."),
    ),
    params: (id) => ({
      sessionId: `ui-${id}`,
      provider: agent.value,
      model: typed(model),
      workingDirectory: typed(directory),
      requireDirectory: Boolean(typed(directory)),
    }),
    onSent: ({ sessionId }) => signal.aborted || go(to("sessions", sessionId)),
  });
}
