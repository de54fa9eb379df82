// One session. All that it shows comes from the daemon's record, which is why a reload loses nothing.

import { el, fill, h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { go, refresh, to } from "../../lib/routes.js";
import { NO_SUCH_SESSION, rpc, stream } from "../../lib/rpc.js";
import { sleep } from "../../lib/waiting.js";
import { badge, code, header, notice } from "../../parts/blocks.js";
import { button } from "../../parts/buttons.js";
import { confirm } from "../../parts/dialogs.js";
import { composer } from "./composer.js";
import { TurnView } from "./turn.js";

const RETRY_MS = 1000;
const IDLE_MS = 3000;
const NEAR_THE_END_PX = 120;

export async function sessionPage({ rest: sessionId, signal }) {
  const view = new SessionView(await rpc("session.get", { sessionId }, signal), signal);
  view.follow();
  return view.content;
}

class SessionView {
  #session;
  #signal;
  #seen;
  #replayed;
  #listCursor;
  #turns = new Map();
  #pause = new AbortController();
  #isDrawDue = false;
  #status = el("span", { role: "status" });
  #transcript = h("div.transcript");
  #dock = h("div.dock");
  #warning = h("div.outcome");
  #stop = button("Stop", () => this.#call("session.cancel"));

  constructor(session, signal) {
    this.#signal = signal;
    this.#seen = session.turns[0]?.afterSeq ?? 0;
    this.#replayed = session.lastSeq;
    this.#absorb(session);
    const earlier = session.turnCount - session.turns.length;
    this.content = [
      header(
        session.title || session.sessionId,
        [this.#status, ` ${session.provider}`],
        button("Close session", () => this.#close()),
        [["Sessions", to("sessions")]],
      ),
      earlier > 0 && h("p.muted", `Not shown: ${count(earlier, "earlier turn")}.`),
      this.#transcript,
      fill(this.#dock, this.#warning, this.#composer()),
    ];
  }

  /** Attaches again after each turn and each fault, from the last update that it has seen. */
  async follow() {
    let hasFailed = false;
    while (!this.#signal.aborted) {
      try {
        if (hasFailed) await this.#sync();
        hasFailed = false;
        const params = { sessionId: this.#session.sessionId, afterSeq: this.#seen };
        await stream("session.attach", params, (update) => this.#take(update), this.#signal);
        await this.#sync();
        await this.#untilNews();
        await this.#sync();
      } catch (error) {
        if (error.code === NO_SUCH_SESSION) {
          const unsent = this.#dock.querySelector("textarea").value;
          fill(this.#dock, notice("warn", "This session has been closed."), unsent && code(unsent));
          return;
        }
        if (!hasFailed) fill(this.#warning, notice("warn", error.message, " Trying again; nothing is lost."));
        hasFailed = true;
        await sleep(RETRY_MS, this.#signal);
      }
    }
  }

  /** Another client may write to an idle session, or close it. The list tells that without sending every turn. */
  async #untilNews() {
    const woken = AbortSignal.any([this.#signal, this.#pause.signal]);
    let isQuiet = this.#session.lastSeq <= this.#seen;
    while (isQuiet) {
      await sleep(IDLE_MS, woken);
      isQuiet = !woken.aborted && (document.hidden || (await this.#listed())?.lastSeq === this.#seen);
    }
    this.#pause = new AbortController();
  }

  /** Sessions only ever move down the list, so the search goes on from the page where it last ended. */
  async #listed() {
    do {
      const { items, cursor } = await rpc("session.list", { cursor: this.#listCursor }, this.#signal);
      const found = items.find((session) => session.sessionId === this.#session.sessionId);
      if (found) return found;
      this.#listCursor = cursor;
    } while (this.#listCursor);
    return undefined;
  }

  #call(method, params) {
    return rpc(method, { sessionId: this.#session.sessionId, ...params });
  }

  async #sync() {
    const session = await this.#call("session.get");
    this.#signal.throwIfAborted();
    // It was closed, and its id now names another, whose updates are numbered anew.
    if (!session.turns.some((turn) => this.#turns.has(turn.turnId))) return refresh();
    this.#absorb(session);
    fill(this.#warning);
  }

  #absorb(session) {
    this.#session = session;
    for (const turn of session.turns) this.#turn(turn.turnId).describe(turn);
    this.#drawSoon();
  }

  #turn(turnId) {
    if (!this.#turns.has(turnId)) {
      this.#turns.set(
        turnId,
        new TurnView((approvalId, decision) => this.#call("session.approve", { approvalId, decision })),
      );
    }
    return this.#turns.get(turnId);
  }

  #take(update) {
    // An open approval is sent again on each attach.
    if (update.seq <= this.#seen) return;
    this.#seen = update.seq;
    // The first turn shown may have been queued behind one that is not.
    if (!this.#turns.has(update.turnId) && update.seq <= this.#replayed) return;
    this.#turn(update.turnId).take(update);
    // Updates hold neither prompts nor results. If this fails, so does the stream, which is then retried.
    if (update.type === "status" && update.seq > this.#session.lastSeq) this.#sync().catch(() => {});
    this.#drawSoon();
  }

  #drawSoon() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    requestAnimationFrame(() => {
      this.#isDrawDue = false;
      if (!this.#signal.aborted) this.#draw();
    });
  }

  #draw() {
    const page = document.documentElement;
    const turns = [...this.#turns.values()];
    const isFollowing = page.scrollHeight - page.scrollTop - page.clientHeight < NEAR_THE_END_PX;
    for (const turn of turns) turn.drawIn(this.#transcript);
    const status = turns.some((turn) => turn.isAsking)
      ? "waiting"
      : turns.some((turn) => turn.isOpen)
        ? "running"
        : "idle";
    if (this.#status.dataset.status !== status) fill(this.#status, badge(status)).dataset.status = status;
    this.#stop.hidden = status === "idle";
    if (isFollowing) page.scrollTop = page.scrollHeight;
  }

  #composer() {
    return composer({
      draftName: `in ${this.#session.sessionId}`,
      label: "Message",
      placeholder: "Send a message",
      action: "Send",
      beside: this.#stop,
      params: () => {
        const { sessionId, threadId, provider, turns } = this.#session;
        const { model, workingDirectory, requireDirectory } = turns.at(-1);
        return { sessionId, threadId, provider, model, workingDirectory, requireDirectory };
      },
      onSent: () => {
        scrollTo(0, document.documentElement.scrollHeight);
        this.#pause.abort();
      },
    });
  }

  async #close() {
    const consequence = "A running turn is stopped. Its history and files can no longer be opened.";
    if (await confirm("Close this session?", consequence, "Close session", () => this.#call("session.close")))
      go(to("sessions"));
  }
}
