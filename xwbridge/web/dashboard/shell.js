// The frame around every page: the sections that this key may use, and the page for the address.

import { signOut } from "./lib/api.js";
import { el, fill, h } from "./lib/dom.js";
import { rightsOn } from "./lib/rights.js";
import { current, refresh, to } from "./lib/routes.js";
import { agents } from "./lib/rpc.js";
import { auditPage } from "./pages/audit.js";
import { devicePage, devicesPage } from "./pages/devices.js";
import { keysPage } from "./pages/keys.js";
import { overviewPage } from "./pages/overview.js";
import { secretsPage } from "./pages/secrets.js";
import { sessionsPage } from "./pages/sessions/list.js";
import { sessionPage } from "./pages/sessions/session.js";
import { SETTINGS_NODES, settingsPage } from "./pages/settings/index.js";
import { storePage } from "./pages/store.js";
import { toolsPage } from "./pages/tools/browse.js";
import { brand, empty, header, loading, problem } from "./parts/blocks.js";
import { button } from "./parts/buttons.js";
import { icon } from "./parts/icons.js";

const PATHS = [
  "agents",
  "metrics",
  ...["status", "registry", "store", "sk", "secret", "audit"].map((name) => `system/${name}`),
];

// A page is a function of `{me, rest, query, signal}` that gives its content. `inner` serves addresses with a `rest`.
const SECTIONS = {
  overview: { label: "Overview", page: overviewPage, isFor: () => true },
  sessions: { label: "Sessions", page: sessionsPage, inner: sessionPage, isFor: (me) => me.usesAgents },
  tools: { label: "Tools", page: toolsPage, isFor: () => true },
  devices: {
    label: "Devices",
    page: devicesPage,
    inner: devicePage,
    isFor: (me) => me.may("system/registry"),
  },
  store: { label: "Store", page: storePage, isFor: (me) => me.may("system/store") },
  keys: { label: "Keys", page: keysPage, isFor: (me) => me.may("system/sk", "admin") },
  secrets: { label: "Secrets", page: secretsPage, isFor: (me) => me.may("system/secret", "admin") },
  audit: { label: "Audit trail", page: auditPage, isFor: (me) => me.may("system/audit", "admin") },
  settings: {
    label: "Settings",
    page: settingsPage,
    isFor: (me) => SETTINGS_NODES.some((path) => me.may(path, "admin")),
  },
};

export async function showDashboard() {
  const [rights, usable] = await Promise.all([rightsOn([...PATHS, ...SETTINGS_NODES]), agents()]);
  const me = { ...rights, usesAgents: usable.length > 0 || rights.may("agents", "call") };
  const sections = new Map(Object.entries(SECTIONS).filter(([, section]) => section.isFor(me)));
  const main = el("main", { tabindex: -1 });
  const sidebar = sidebarFor(me, sections);
  let visit;

  async function show({ isNew }) {
    visit?.abort();
    const { signal } = (visit = new AbortController());
    if (isNew) {
      for (const dialog of document.querySelectorAll("dialog")) dialog.close();
      fill(main, loading());
      scrollTo(0, 0);
    }
    const content = await load(signal);
    if (signal.aborted) return;
    const title = fill(main, content).querySelector("h1");
    document.title = `${title.textContent} · xwbridge`;
    if (document.activeElement === document.body || isNew) title.focus({ preventScroll: true });
  }

  async function load(signal) {
    try {
      const { section: name, rest, query } = current();
      const section = sections.get(name);
      sidebar.mark(name);
      if (!section) return [header("Not available"), empty("There is no such page for this key")];
      return await ((rest && section.inner) || section.page)({ me, rest, query, signal });
    } catch (error) {
      return [
        header("This page did not load"),
        problem(error),
        h("div.actions", button("Try again", refresh)),
      ];
    }
  }

  const skip = button("Skip to the page", () => main.focus(), { look: "skip" });
  fill(document.body, h("div.shell", skip, sidebar.node, main));
  addEventListener("hashchange", () => show({ isNew: true }));
  addEventListener("refresh", () => show({ isNew: false }));
  await show({ isNew: true });
}

function sidebarFor(me, sections) {
  const link = (name, label) => el("a", { href: to(name), onclick: () => open(false) }, icon(name), label);
  const links = new Map([...sections].map(([name, { label }]) => [name, link(name, label)]));
  const menu = button("", () => open(menu.ariaExpanded !== "true"), {
    look: "quiet.menu",
    symbol: "menu",
    name: "Menu",
  });
  const open = (isOpen) => (menu.ariaExpanded = String(isOpen));
  const account = h(
    "div.account",
    h("span", h("small", "Signed in as"), me.owner),
    button("Sign out", () => signOut(), { look: "small" }),
  );
  open(false);
  return {
    node: h(
      "header.sidebar",
      brand(),
      menu,
      el("nav", { "aria-label": "Sections" }, [...links.values()]),
      account,
    ),
    mark(chosen) {
      for (const [name, node] of links) node.ariaCurrent = name === chosen ? "page" : null;
    },
  };
}
