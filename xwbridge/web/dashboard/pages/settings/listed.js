// The tabs that are a list to add to and remove from.

import { post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { refresh } from "../../lib/routes.js";
import { badge, empty, section, table, when } from "../../parts/blocks.js";
import { button, rowButton, toast } from "../../parts/buttons.js";
import { ask, tellSecret } from "../../parts/dialogs.js";
import { field, input, textarea } from "../../parts/forms.js";
import { paged } from "../../parts/lists.js";
import { commandsOf } from "./managed.js";

async function listing(node, signal, { title, about, columns, nothing, add: [label, add] }) {
  const load = (cursor) => post(`${node}/list`, cursor ? { opts: { cursor } } : {}, { signal });
  return section(
    title,
    [h("p.muted", about), await paged(load, (items) => table(columns, items), empty(nothing))],
    button(label, add, { look: "small", symbol: "plus" }),
  );
}

export async function federationTab(node, signal) {
  const { run } = await commandsOf(node, signal);

  async function allow() {
    const host = input({ required: true, placeholder: "eu.example.com" });
    const fields = field("Host", host, "Its subdomains are allowed too, on any port.");
    if (await ask("Allow a host", fields, "Allow", () => post(`${node}/add`, { host: host.value.trim() })))
      refresh();
  }

  const remove = (host) => rowButton("Remove", host, () => run("remove", `Remove ${host}`, { host }));
  return listing(node, signal, {
    title: "Allowed hosts",
    about: "Another gateway can be mounted only from one of these.",
    columns: {
      Host: ({ host }) => h("code", host),
      Added: ({ updatedAt }) => (updatedAt ? when(updatedAt) : "In remoteAllowlist, under General"),
      Actions: ({ host, removable }) => removable && h("div.actions", remove(host)),
    },
    nothing: "No host is allowed yet",
    add: ["Allow a host", allow],
  });
}

export async function pluginsTab(node, signal) {
  const { run } = await commandsOf(node, signal);
  const showToken = (plugin) =>
    plugin?.pluginToken && tellSecret(`The token for ${plugin.id}`, plugin.pluginToken);

  function register() {
    const usual = { healthPath: "/healthz", auth: { kind: "platform-token" } };
    const known = { protocolVersion: "plugin/v2", enabled: true };
    return run("write", "Register a plugin", known, usual).then(showToken);
  }

  function actionsFor({ id, endpoint, healthPath, auth, enabled }) {
    async function check() {
      const { healthy } = await post(`${node}/health`, { id });
      toast(`${id} is ${healthy ? "healthy" : "not healthy"}.`, healthy ? "plain" : "bad");
    }
    const edit = () =>
      run("update", `Edit ${id}`, { id }, { patch: { endpoint, healthPath, auth } }).then(showToken);
    const toggle = () => post(`${node}/update`, { id, patch: { enabled: !enabled } }).then(refresh);
    return h(
      "div.actions",
      rowButton("Check", id, check),
      rowButton("Edit", id, edit),
      rowButton(enabled ? "Disable" : "Enable", id, toggle),
      rowButton("Remove", id, () => run("delete", `Remove ${id}`, { id })),
    );
  }

  return listing(node, signal, {
    title: "Plugins",
    about: "HTTP services whose exports can be mounted as tools and contexts.",
    columns: {
      Plugin: ({ id, endpoint }) => [h("strong", id), h("div.muted", endpoint)],
      Exports: ({ exports }) =>
        exports.map(({ id, profile }) => h("div", id, h("span.muted", ` ${profile}`))),
      State: ({ enabled }) => badge(enabled ? "active" : "disabled"),
      Actions: actionsFor,
    },
    nothing: "No plugins yet",
    add: ["Register a plugin", register],
  });
}

export async function notesTab(node, signal) {
  const { run } = await commandsOf(node, signal);
  const nameOf = (path) => path || "the root";

  async function write(note) {
    const path = input({ placeholder: "tools/github", value: note?.path });
    const text = textarea({ required: true, rows: 3, value: note?.text });

    async function save() {
      const at = { path: path.value.trim() };
      const isTaken = () =>
        post(`${node}/get`, at).catch((error) => error.status !== 404 && Promise.reject(error));
      if (!note && (await isTaken()))
        throw new Error("This path has a note already. To change it, use Edit.");
      return post(`${node}/set`, { ...at, text: text.value });
    }

    const title = note ? `The note on ${nameOf(note.path)}` : "Pin a note";
    const place = !note && field("Path", path, "Of a node or a command. Leave it empty for the root.");
    if (await ask(title, [place, field("Note", text)], "Save", save)) refresh();
  }

  function actionsFor(note) {
    const subject = `the note on ${nameOf(note.path)}`;
    return h(
      "div.actions",
      rowButton("Edit", subject, () => write(note)),
      rowButton("Remove", subject, () => run("remove", `Remove ${subject}`, { path: note.path })),
    );
  }

  return listing(node, signal, {
    title: "Notes",
    about: "People and agents see these in the help of a path.",
    columns: {
      Path: ({ path }) => (path ? h("code", path) : "The root"),
      Note: ({ text }) => text,
      Changed: ({ updatedAt }) => h("span.whole", when(updatedAt)),
      Actions: actionsFor,
    },
    nothing: "No notes yet",
    add: ["Pin a note", () => write()],
  });
}
