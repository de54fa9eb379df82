// The overview's charts, from readings of /metrics. They begin when the tab first shows them.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { chart, POINTS } from "../parts/chart.js";
import { live } from "../parts/lists.js";

const EVERY_MS = 2000;
const SERIES = {
  running: 'xwbridge_queue_depth{queue="turns_running"}',
  approvals: 'xwbridge_queue_depth{queue="approvals"}',
  calls: "xwbridge_tool_call_seconds_count",
  seconds: "xwbridge_tool_call_seconds_sum",
};

let readings = [];

export function activity(signal) {
  async function read() {
    const lines = (await (await send("GET", "metrics", { signal })).text()).split("\n");
    const total = (start) =>
      lines
        .filter((line) => line.startsWith(start))
        .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
    const reading = {
      at: Date.now(),
      ...Object.fromEntries(Object.entries(SERIES).map(([name, start]) => [name, total(start)])),
    };
    // A line is not drawn across a restart, or across a time when nobody looked.
    const last = readings.at(-1);
    const followsOn = last && reading.calls >= last.calls && reading.at - last.at < 5 * EVERY_MS;
    return (readings = [...(followsOn ? readings.slice(1 - POINTS) : []), reading]);
  }

  return live(() => EVERY_MS, signal, read, charts);
}

function charts(all) {
  const steps = all.slice(1).map((now, index) => (name) => now[name] - all[index][name]);
  return h(
    "div.charts",
    chart(
      "Turns running",
      "",
      all.map((reading) => reading.running),
    ),
    chart(
      "Waiting for approval",
      "",
      all.map((reading) => reading.approvals),
    ),
    chart(
      "Tool calls",
      "per second",
      steps.map((rise) => (1000 * rise("calls")) / rise("at")),
    ),
    chart(
      "Mean call time",
      "ms",
      steps.map((rise) => rise("calls") && (1000 * rise("seconds")) / rise("calls")),
    ),
  );
}
