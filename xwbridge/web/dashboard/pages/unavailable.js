import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sleep } from "../lib/waiting.js";
import { problem } from "../parts/blocks.js";
import { button } from "../parts/buttons.js";
import { showGate } from "../parts/gate.js";

const RETRY_MS = 2000;

export async function showUnavailable(error) {
  const passes = error.status === 0 || error.status >= 500;
  const retry = h(
    "div.actions",
    button("Try again", () => location.reload()),
  );
  showGate(
    "The bridge is not available",
    problem(error),
    passes && h("p.muted", "This page comes back when it does."),
    retry,
  );
  if (passes) {
    await sleep(RETRY_MS);
    await untilReady();
    location.reload();
  }
}

export async function untilReady() {
  while (!(await get("readyz", { key: null }).catch(() => false))) await sleep(RETRY_MS);
}
