import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { to } from "../lib/routes.js";
import { agents, rpc } from "../lib/rpc.js";
import { badge, empty, header, notice, rows, section, withCode } from "../parts/blocks.js";
import { button } from "../parts/buttons.js";
import { live } from "../parts/lists.js";
import { activity } from "./activity.js";
import { NO_AGENTS } from "./sessions/composer.js";
import { sessionRows } from "./sessions/list.js";

const HEALTH_MS = 30_000;
const CHECKING_MS = 3000;
const SESSIONS_MS = 3000;
const RECENT_SESSIONS = 5;
const SHOWN_UPSTREAMS = 12;
const KINDS = {
  acp: "Agent Client Protocol",
  adapter: "XWorkmate adapter",
  codex: "Codex app server",
  openclaw: "OpenClaw gateway",
  context: "Context",
  device: "Device",
  http: "HTTP API",
  mcp: "MCP server",
  remote: "Gateway",
  skillhub: "Skill hub",
  tool: "Plugin",
};

export function overviewPage({ me, signal }) {
  let maxAgeSec;
  const check = () =>
    me.may("system/status") ? post("system/status/health", { maxAgeSec }, { signal }) : agentsOnly(signal);
  const health = live(pauseAfter, signal, check, (report) => healthOf(report, me));

  async function checkAgain() {
    maxAgeSec = 0;
    await health.update();
    maxAgeSec = undefined;
  }

  const latest = async () => (await rpc("session.list", {}, signal)).items;
  return [
    header("Overview", null, button("Check again", checkAgain)),
    me.may("metrics") && activity(signal),
    health,
    me.usesAgents &&
      section(
        "Your sessions",
        live(() => SESSIONS_MS, signal, latest, busyFirst),
      ),
  ];
}

const pauseAfter = (report) =>
  [...(report?.agents ?? []), ...(report?.upstreams ?? [])].some((part) => part.state === "checking")
    ? CHECKING_MS
    : HEALTH_MS;

/** What a key without `system/status` can still know. */
async function agentsOnly(signal) {
  const part = ({ providerId, label, enabled, unavailableReason }) => ({
    name: providerId,
    label,
    state: enabled ? "ok" : "failing",
    reason: unavailableReason,
  });
  return { agents: (await agents(signal)).map(part) };
}

function healthOf({ agents, upstreams, storage = [] }, me) {
  if (!upstreams && !me.usesAgents)
    return empty("This key may not see the bridge's health", "What it can use is under Tools.");
  const agentRow = (part) => ({ ...partRow(part), symbol: "sessions" });
  return [
    storage
      .filter((part) => part.state === "failing")
      .map((part) => notice("bad", `Storage is failing (${part.name}): ${part.reason}`)),
    h(
      "div.columns",
      me.usesAgents && section("Agents", agents.length ? rows(agents.map(agentRow)) : empty(...NO_AGENTS)),
      upstreams && section("Upstreams", upstreamRows(upstreams)),
    ),
  ];
}

function partRow({ name, label, kind, state, reason }) {
  return { title: label ?? name, about: withCode(reason) ?? KINDS[kind], aside: badge(state) };
}

/** Every one that is not well, and as many others as there is room for. */
function upstreamRows(upstreams) {
  if (!upstreams.length)
    return empty("Nothing is mounted yet", "Servers, APIs and devices in the tool tree are checked here.");
  const unwell = upstreams.filter((part) => part.state !== "ok");
  const shown = [...unwell, ...upstreams.filter((part) => part.state === "ok")].slice(
    0,
    Math.max(unwell.length, SHOWN_UPSTREAMS),
  );
  const row = (part) => ({
    ...partRow(part),
    symbol: part.kind === "device" ? "devices" : "tools",
    href: to("tools", part.name),
  });
  const others = upstreams.length - shown.length;
  return [rows(shown.map(row)), others > 0 && h("p.muted", `And ${count(others, "other")}, with no fault.`)];
}

function busyFirst(sessions) {
  if (!sessions.length) return empty("No sessions yet", "Running turns show here. Start one under Sessions.");
  const busy = sessions.filter((session) => session.status !== "idle");
  const idle = sessions.filter((session) => session.status === "idle");
  return sessionRows([...busy, ...idle].slice(0, Math.max(busy.length, RECENT_SESSIONS)));
}
