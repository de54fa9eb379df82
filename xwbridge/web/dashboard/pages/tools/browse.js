// The tool tree: a folder, a node or one command, each from its ~help.

import { get, on, post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { rightsOn } from "../../lib/rights.js";
import { go, to } from "../../lib/routes.js";
import { badge, empty, header, notice, problem, rows, section, withCode } from "../../parts/blocks.js";
import { button } from "../../parts/buttons.js";
import { confirm } from "../../parts/dialogs.js";
import { markdown } from "../../parts/markdown.js";
import { commandView } from "./call.js";
import { feedback } from "./feedback.js";
import { authorize, mountButton } from "./mount.js";
import { searchBox, searchResults } from "./search.js";

const parentOf = (path) => path.split("/").slice(0, -1).join("/");

export async function toolsPage({ me, rest, query, signal }) {
  const path = rest.toLowerCase().replace(/^\/|\/$/g, "");
  if (!path) return rootPage(me, query.get("q") ?? "", signal);
  const [rights, help] = await Promise.all([
    rightsOn([path, parentOf(path)], { signal }),
    get(on(path, "~help"), { signal }).catch((error) =>
      error.status >= 500 ? error : Promise.reject(error),
    ),
  ]);
  const segments = path.split("/");
  const trail = [
    ["Tools", to("tools")],
    ...segments
      .slice(0, -1)
      .map((name, index) => [name, to("tools", segments.slice(0, index + 1).join("/"))]),
  ];
  const command = help.cmds?.find((each) => each.path === `/${path}`);
  const node = command ? parentOf(path) : path;
  const may = (action) => rights.may(node, action);
  const actions =
    !command &&
    may("register") &&
    me.may("system/registry", "register") &&
    (await nodeActions(path, help, signal));
  // A node whose upstream is down can still be signed in to, or unmounted.
  if (help instanceof Error) return [header(segments.at(-1), null, actions, trail), problem(help)];
  return [
    header(segments.at(-1), markdown(command ? (command.h ?? "") : help.node.description), actions, trail),
    help.note && notice("plain", h("strong", "Note from an admin: "), help.note),
    command ? commandView(path, command, may) : contents(path, help, may),
    help.node.kind !== "directory" && (await feedback(path, may, signal)),
  ];
}

async function rootPage(me, words, signal) {
  const { children } = words ? {} : await outline(signal);
  const nothing = empty(
    "There is nothing to browse for this key",
    "Search also finds its tools in folders that it may not read.",
  );
  return [
    header(
      "Tools",
      "Servers, APIs, files and devices, in one tree.",
      me.somewhere.includes("register") && mountButton(me),
    ),
    searchBox(words),
    words
      ? await searchResults(words, signal)
      : children
        ? childRows(children.flatMap(unfolded), "")
        : nothing,
  ];
}

/** An outline stops at 500 nodes, and the root's help does not. */
async function outline(signal) {
  const tree = await get("~tree?depth=4", { signal });
  return tree.truncated ? get("~help", { signal }) : tree;
}

/** What is in a folder that exists only to hold it. The daemon's own commands stay folded. */
function unfolded(node) {
  const isMere = node.kind === "directory" && node.children && !node.description && !node.truncated;
  if (node.path === "system") return [{ ...node, description: "The commands that manage this bridge" }];
  return isMere ? node.children.flatMap(unfolded) : [node];
}

function contents(path, { children, cmds }, may) {
  const usable = cmds.filter((command) => may(command.scope));
  const row = ({ name, h: about, effect }) => ({
    href: to("tools", `${path}/${name}`),
    symbol: "command",
    title: name,
    about: withCode(about),
    aside: effect && effect !== "read" && badge(effect),
  });
  return [
    children && childRows(children, `${path}/`),
    usable.length > 0 && section("Commands", rows(usable.map(row))),
    !children && !usable.length && empty("There is nothing here for this key"),
  ];
}

function childRows(children, prefix) {
  const row = ({ path, kind, description }) => ({
    href: to("tools", path),
    symbol: kind === "directory" ? "folder" : "tools",
    title: path.slice(prefix.length),
    about: description,
    aside: kind !== "directory" && h("span.muted", kind),
  });
  return rows(children.map(row));
}

/** For a node that a client mounted. The daemon's own cannot be changed, and a remote's are not in the registry. */
async function nodeActions(path, help, signal) {
  if (help.node?.kind === "builtin" || (help.node?.kind === "directory" && help.children)) return null;
  const node = await post("system/registry/get", { path }, { signal }).catch(() => null);
  if (!node || node.registeredBy.startsWith("system:")) return null;

  async function unmount() {
    const remove = () => post("system/registry/delete", { path });
    if (await confirm(`Unmount ${path}?`, "Every client loses its commands at once.", "Unmount", remove))
      go(to("tools"));
  }

  return [
    node.config?.auth === "oauth" && button("Sign in", () => authorize(path)),
    button("Unmount", unmount),
  ];
}
