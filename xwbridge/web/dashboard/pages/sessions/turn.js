// One turn: its prompt, what the agent did in order, and how it ended.

import { fill, h, morph } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { badge, notice, rows, when, withCode } from "../../parts/blocks.js";
import { markdown } from "../../parts/markdown.js";
import { artifacts } from "./artifacts.js";
import { answerStep, approvalStep, planStep, reasoningStep, toolStep } from "./steps.js";

const STEPS_PER_BATCH = 50;
const OPEN = ["queued", "started", "running", "waiting"];

const memberName = (step, provider) => (step.includes(provider) ? step : `${step} · ${provider}`);

const memberRow = ({ step, providerId, status, error }) => ({
  title: memberName(step, providerId),
  about: withCode(error),
  aside: badge(status),
});

/** Updates only change its state. `drawIn` then redraws the steps that they touched. */
export class TurnView {
  #approve;
  #record = null;
  #event = "queued";
  /** Each is `{state, show, node}`, by a name that later updates find it under. */
  #steps = new Map();
  #changed = new Set();
  /** By team member, the step that more text of the same type goes on. */
  #speaking = new Map();
  #answer = "";
  #isFrameStale = true;
  #prompt = h("div.prompt");
  #work = h("div.work");
  #ending = h("div.ending");
  #node = h("article.turn", this.#prompt, this.#work, this.#ending);

  constructor(approve) {
    this.#approve = approve;
  }

  get isOpen() {
    return OPEN.includes(this.#event) && OPEN.includes(this.#record?.status ?? "running");
  }

  get isAsking() {
    return (
      this.isOpen &&
      [...this.#steps.values()].some(({ state }) => state.type === "approval" && !state.decision)
    );
  }

  /** `record` is the turn as `session.get` has it. */
  describe(record) {
    if (this.#record && !OPEN.includes(this.#record.status)) return;
    this.#isFrameStale ||= !this.#record || !OPEN.includes(record.status);
    this.#record = record;
  }

  take(update) {
    const member = update.step ?? "";
    if (update.type === "delta") this.#answer += update.delta;
    if (update.type === "delta" || update.type === "reasoning") this.#speak(member, update);
    else if (update.type === "status") this.#turnTo(update.event);
    else if (update.type === "tool_call") this.#put(`tool ${member} ${update.toolCallId}`, update, toolStep);
    else if (update.type === "plan") this.#put(`plan ${member}`, update, planStep);
    else if (update.type === "approval")
      this.#put(update.approvalId, update, (state) => approvalStep(state, this.#approve));
    else if (update.type === "approval_resolved" && this.#steps.has(update.approvalId))
      this.#put(update.approvalId, update);
  }

  #speak(member, update) {
    const last = this.#speaking.get(member);
    const name = this.#steps.get(last)?.state.type === update.type ? last : update.seq;
    const text = (this.#steps.get(name)?.state.text ?? "") + (update.delta ?? update.text);
    this.#put(name, { ...update, text }, update.type === "delta" ? answerStep : reasoningStep);
    this.#speaking.set(member, name);
  }

  #put(name, update, show) {
    if (!this.#steps.has(name)) {
      this.#steps.set(name, { state: {}, show, node: h("div.step") });
      this.#speaking.delete(update.step ?? "");
    }
    const step = this.#steps.get(name);
    Object.assign(step.state, update);
    this.#changed.add(step);
  }

  #turnTo(event) {
    this.#event = event;
    this.#isFrameStale = true;
    if (OPEN.includes(event)) return;
    // After a crash, nothing else says that these are over.
    for (const [name, { state }] of this.#steps) {
      if (state.type === "approval" && !state.decision)
        this.#put(name, { decision: "deny", reason: "withdrawn" });
      if (state.status === "running") this.#put(name, { status: "ended" });
    }
  }

  drawIn(transcript) {
    if (!this.#node.parentNode) transcript.append(this.#node);
    for (const { state, show, node } of this.#changed) {
      if (!node.parentNode) this.#openBatch().append(node);
      const member = state.step && h("p.member", memberName(state.step, state.provider));
      const drawn = h("div.step", member, show(state, node.querySelector("details")?.open));
      // The buttons of an answered question go, and the keyboard would lose its place with them.
      const hadFocus = node.contains(document.activeElement);
      morph(node, drawn);
      if (hadFocus && !node.contains(document.activeElement)) node.querySelector("summary")?.focus();
    }
    this.#changed.clear();
    if (this.#isFrameStale) this.#drawFrame();
  }

  /** The browser lays out only the batches in view, so thousands of steps cost no more than a few. */
  #openBatch() {
    const last = this.#work.lastChild;
    return last?.childElementCount < STEPS_PER_BATCH ? last : this.#work.appendChild(h("div.batch"));
  }

  #drawFrame() {
    const record = this.#record;
    this.#isFrameStale = false;
    fill(this.#prompt, record && [h("p", record.prompt), when(record.createdAt)]);
    if (this.#event === "started") fill(this.#ending, h("p.working", "Working"));
    else if (this.#event === "queued") fill(this.#ending, record?.status === "queued" && badge("queued"));
    else fill(this.#ending, record && !OPEN.includes(record.status) && this.#outcome(record));
  }

  #outcome({ status, output, error, notices = [], steps, usage, remoteWorkingDirectory, artifacts: files }) {
    // The result quotes its notices at the end of `output`, for the app.
    const answer = notices.reduceRight((text, note) => text.slice(0, -`> ${note}`.length).trimEnd(), output);
    const squeezed = (text) => text.replace(/\s+/g, "");
    const wasStreamed = steps || this.#answer === answer || squeezed(this.#answer).includes(squeezed(answer));
    const isFault = error && status !== "cancelled";
    return [
      !wasStreamed && markdown(answer),
      isFault ? notice("bad", withCode(error)) : notices.map((note) => notice("warn", note)),
      steps?.some((step) => step.status !== "completed") && rows(steps.map(memberRow)),
      files.length > 0 && artifacts(files),
      h(
        "footer",
        badge(status),
        usage?.totalTokens > 0 && h("span", `${number(usage.totalTokens)} tokens`),
        remoteWorkingDirectory && h("code", remoteWorkingDirectory),
      ),
    ];
  }
}
