import { addressOf, listAll, post } from "../lib/api.js";
import { el, h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { to } from "../lib/routes.js";
import { badge, code, empty, facts, header, notice, rows, section, table, when } from "../parts/blocks.js";
import { rowButton } from "../parts/buttons.js";
import { confirm, tell } from "../parts/dialogs.js";
import { livePages } from "../parts/lists.js";
import { verbatim } from "../parts/value.js";

const EVERY_MS = 3000;

const presence = (node) => badge(node.online ? "online" : "offline");
const lastSeen = (node) => node.lastSeenAt && [" · last seen ", when(node.lastSeenAt)];

export async function devicesPage({ signal }) {
  const devices = (await listAll("system/registry/list", signal)).filter((node) => node.deviceId);
  const row = (node) => ({
    href: to("devices", node.path),
    symbol: "devices",
    title: node.deviceId,
    about: [node.path, lastSeen(node)],
    aside: presence(node),
  });
  const advice = [
    h(
      "p",
      "Make a key from “Connect a device”, put it in XWBRIDGE_DEVICE_KEY on that machine, and run there:",
    ),
    code(`xwbridge device --url ${addressOf("").slice(0, -1)} --id NAME --allow uptime`),
  ];
  return [
    header("Devices", "Machines that dial in and lend their commands, files and MCP servers."),
    devices.length ? rows(devices.map(row)) : empty("No device has connected"),
    section("Connect one", advice),
  ];
}

export async function devicePage({ rest: path, signal }) {
  const node = await post("system/registry/get", { path }, { signal });
  if (!node.deviceId) throw new Error(`${path} is not a device.`);
  const load = (cursor) =>
    post("~device/operations/list", { deviceId: node.deviceId, opts: { cursor } }, { signal });
  const columns = {
    Command: (operation) => h("code", operation.targetPath),
    State: (operation) => [
      badge(operation.state),
      operation.cancelRequestedAt && !operation.terminalAt && h("div.muted", "Asked to stop"),
    ],
    From: (operation) => operation.caller.owner,
    Queued: (operation) => when(operation.createdAt),
    Actions: ({ deviceId, operationId, targetPath, terminalAt }) => {
      const act = (verb) => post(`~device/operations/${verb}`, { deviceId, operationId });
      const consequence = "It is taken out of the mailbox. If it has begun, the device is asked to stop.";
      const cancel = () =>
        confirm(`Cancel ${targetPath}?`, consequence, "Cancel the call", () => act("cancel"));
      return h(
        "div.actions",
        !terminalAt && rowButton("Cancel", operationId, () => cancel().then(mailbox.update)),
        rowButton("Details", operationId, () => act("get").then(details)),
      );
    },
  };
  const nothing = empty(
    "The mailbox is empty",
    "A call that is queued for this device waits here until it is back.",
  );
  const mailbox = livePages(EVERY_MS, signal, load, (operations) => table(columns, operations), nothing);
  return [
    header(
      node.deviceId,
      [presence(node), " ", node.path, lastSeen(node)],
      el("a.button", { href: to("tools", node.path) }, "Its tools"),
      [["Devices", to("devices")]],
    ),
    section("Mailbox", mailbox),
  ];
}

function details(operation) {
  const isInDoubt =
    operation.executionMayHaveOccurred && !["succeeded", "failed", "claimed"].includes(operation.state);
  tell(
    operation.targetPath,
    facts([
      ["State", badge(operation.state)],
      ["Operation", h("code", operation.operationId)],
      ["Queued", moment(operation.createdAt)],
      operation.terminalAt
        ? ["Ended", moment(operation.terminalAt)]
        : ["Expires", moment(operation.expiresAt)],
    ]),
    isInDoubt && notice("warn", "It may have run on the device."),
    operation.error && notice("bad", operation.error.message),
    operation.result !== undefined && verbatim(operation.result),
  );
}
