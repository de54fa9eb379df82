// Calling a command of the tree, through the form that its schema gives or as JSON.

import { encodePath, jsonOf, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { pretty } from "../lib/json.js";
import { button } from "./buttons.js";
import { field, textarea } from "./forms.js";
import { argumentsEditor, parseNamed } from "./schema-fields.js";

/** Gives `{node, read, toggle}`. The last is the button that switches between the form and JSON. */
export function argumentsOf(command, preset = {}) {
  const node = h("div.fields");
  const formFor = (value) => argumentsEditor(command.inputSchema, value);
  let editor = formFor(preset);
  let isJson = editor === null;
  const toggle = isJson ? null : button("Edit as JSON", switchOver, { look: "quiet" });

  function show(next) {
    editor = next;
    fill(node, editor.node.firstChild ? editor.node : h("p.muted", "It takes no arguments."));
  }

  function switchOver() {
    const value = editor.read();
    const next = isJson ? formFor(value) : jsonEditor(value);
    if (!isSame(next.read(), value))
      throw new Error("The form cannot show all of these arguments, so they stay as JSON.");
    isJson = !isJson;
    show(next);
    toggle.textContent = isJson ? "Edit as a form" : "Edit as JSON";
  }

  show(editor ?? jsonEditor(preset));
  return { node, toggle, read: () => editor.read() };
}

function jsonEditor(value) {
  const control = textarea({ rows: 5, class: "mono", value: pretty(value) });
  return {
    node: field("Arguments, as JSON", control),
    read: () => parseNamed("Arguments", control.value.trim() || "{}"),
  };
}

/** Whatever the order of their members. */
function isSame(one, other) {
  const lines = (value) => pretty(value).split(/,?\n/).sort().join("\n");
  return lines(one) === lines(other);
}

/** Gives `{value, isQueued, isFailure}`. `path` is the one that the page shows, never one that an upstream's help names. */
export async function invoke(path, values) {
  const options = { body: JSON.stringify(values), headers: { "Content-Type": "application/json" } };
  const response = await send("POST", encodePath(path), options);
  return {
    value: await jsonOf(response),
    isQueued: response.status === 202,
    isFailure: response.headers.has("X-Tool-Error"),
  };
}

export const isDangerous = (command) => command.confirm || command.effect === "destructive";
