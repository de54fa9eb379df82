import { el } from "../../lib/dom.js";
import { to } from "../../lib/routes.js";
import { empty, header } from "../../parts/blocks.js";
import { generalTab } from "./general.js";
import { managed } from "./managed.js";
import { ringsTab } from "./rings.js";
import { storageTab } from "./storage.js";

// By the name of each tab's node under `system`.
const TABS = {
  config: ["General", generalTab],
  storage: ["Storage", storageTab],
  keys: ["Instance keys", ringsTab],
  federation: ["Federation", managed("list", { add: "Allow a host", remove: "Remove a host" })],
  plugin: [
    "Plugins",
    managed("list", {
      write: "Register a plugin",
      update: "Change a plugin",
      health: "Check a plugin",
      delete: "Remove a plugin",
    }),
  ],
  annotation: ["Notes", managed("list", { set: "Pin a note", remove: "Remove a note" })],
  maintenance: [
    "Maintenance",
    managed("status", {
      database: "Move the database",
      redis: "Switch Redis",
      rotate_database_credentials: "Change the database's password",
    }),
  ],
  deployment: ["Deployment", managed("status", { update: "Change the release or address" })],
};

export const SETTINGS_NODES = Object.keys(TABS).map((name) => `system/${name}`);

export async function settingsPage({ me, rest, signal }) {
  const names = Object.keys(TABS).filter((name) => me.may(`system/${name}`, "admin"));
  const chosen = rest || names[0];
  const link = (name) =>
    el("a", { href: to("settings", name), "aria-current": name === chosen && "page" }, TABS[name][0]);
  return [
    header(
      "Settings",
      "What can change while the bridge runs. Agents and the rest are in its configuration file.",
    ),
    el("nav.tabs", { "aria-label": "Settings" }, names.map(link)),
    names.includes(chosen)
      ? await TABS[chosen][1](`system/${chosen}`, signal)
      : empty("There are no such settings for this key"),
  ];
}
