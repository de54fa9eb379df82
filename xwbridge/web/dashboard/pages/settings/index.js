import { el } from "../../lib/dom.js";
import { to } from "../../lib/routes.js";
import { empty, header } from "../../parts/blocks.js";
import { generalTab } from "./general.js";
import { federationTab, notesTab, pluginsTab } from "./listed.js";
import { managed } from "./managed.js";
import { ringsTab } from "./rings.js";
import { storageTab } from "./storage.js";

// By the name of each tab's node under `system`.
const TABS = {
  config: ["General", generalTab],
  storage: ["Storage", storageTab],
  keys: ["Instance keys", ringsTab],
  federation: ["Federation", federationTab],
  plugin: ["Plugins", pluginsTab],
  annotation: ["Notes", notesTab],
  maintenance: [
    "Maintenance",
    managed({
      database: "Move the database",
      redis: "Switch Redis",
      rotate_database_credentials: "Change the database's password",
    }),
  ],
  deployment: [
    "Deployment",
    managed({ update: "Change the release or address" }, (status) => ({ settings: status.effective })),
  ],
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
