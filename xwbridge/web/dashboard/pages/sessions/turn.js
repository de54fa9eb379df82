// One turn: its prompt, what the agent did in order, and how it ended.

import { fill, h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { badge, notice, when, withCode } from "../../parts/blocks.js";
import { markdown } from "../../parts/markdown.js";
import { artifacts } from "./artifacts.js";
import { answerStep, approvalStep, planStep, reasoningStep, toolStep } from "./steps.js";

const OPEN = ["queued", "started", "running", "waiting"];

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
      if (!node.parentNode) this.#work.append(node);
      const wasOpen = node.querySelector("details")?.open;
      fill(node, state.step && h("p.member", `${state.step} · ${state.provider}`), show(state, wasOpen));
    }
    this.#changed.clear();
    if (this.#isFrameStale) this.#drawFrame();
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
    const wasStreamed = steps || squeezed(this.#answer).includes(squeezed(answer));
    const isFault = error && status !== "cancelled";
    return [
      !wasStreamed && markdown(answer),
      isFault ? notice("bad", withCode(error)) : notices.map((note) => notice("warn", note)),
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
