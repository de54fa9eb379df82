// How each thing that an agent does is shown. `wasOpen` keeps what the reader has unfolded.

import { el, h } from "../../lib/dom.js";
import { moment, words } from "../../lib/format.js";
import { badge, code } from "../../parts/blocks.js";
import { button } from "../../parts/buttons.js";
import { diff, unmasked } from "../../parts/diff.js";
import { markdown } from "../../parts/markdown.js";

const DECISIONS = { allow: "Allowed", always: "Allowed from now on", deny: "Denied" };

export const answerStep = ({ text }) => markdown(text);

export function reasoningStep({ text }, wasOpen) {
  return el("details.thinking", { open: wasOpen }, h("summary", "Thinking"), markdown(text));
}

export function toolStep(call, wasOpen) {
  const parts = [
    call.input && !call.diff && code(call.input),
    call.diff && diff(call.diff),
    call.output && code(call.output),
  ].filter(Boolean);
  const summary = h(
    "summary",
    h("span.kind", words(call.kind ?? "tool")),
    h("span.title", call.title ?? call.input),
    badge(call.status),
  );
  return el(
    "details.card.tool",
    { open: wasOpen || Boolean(call.diff) },
    summary,
    parts.length ? parts : h("p.muted", "The agent gave no details."),
  );
}

export function planStep({ entries }) {
  const entry = ({ content, status }) =>
    el("li", { "data-status": status }, content, h("span.unseen", ` (${words(status)})`));
  return el("ol.card.plan", { "aria-label": "Plan" }, entries.map(entry));
}

export function approvalStep(question, approve) {
  const { approvalId, title, command, paths, decision, reason } = question;
  const subject = [
    command && code(unmasked(command)),
    paths && code(unmasked(paths.join("\n"))),
    question.diff && diff(question.diff),
  ].filter(Boolean);
  if (decision) {
    const verdict = badge(
      decision === "deny" ? "failed" : "ok",
      reason === "answered" ? DECISIONS[decision] : words(reason),
    );
    return h(
      "details.card.tool",
      h("summary", h("span.kind", "Approval"), h("span.title", unmasked(command ?? title)), verdict),
      subject,
    );
  }

  const answer = (choice) => async (click) => {
    // By the second click of a double one, the next question may stand where this one stood.
    if (click.detail > 1) return;
    if (!(await approve(approvalId, choice)).accepted) throw new Error("This question is no longer open.");
  };
  return el(
    "section.card.approval",
    { "aria-label": "Approval" },
    el(
      "header",
      { role: "alert" },
      h("small", "The agent asks for your approval"),
      h("strong", unmasked(title)),
    ),
    subject,
    h(
      "div.actions",
      button("Allow", answer("allow"), { look: "primary" }),
      button("Deny", answer("deny")),
      button("Allow everything in this session", answer("always"), { look: "quiet" }),
    ),
    h("p.hint", `With no answer by ${moment(question.expiresAt)}, it is denied.`),
  );
}
