// A key's scopes: shown, and edited.

import { el, fill, h } from "../lib/dom.js";
import { button } from "../parts/buttons.js";
import { checkbox, field, input, select, tick } from "../parts/forms.js";

const ACTIONS = ["read", "call", "write", "register", "admin"];
const USE = ["read", "call"];
const PRESETS = {
  "Use agents": [{ pattern: "agents/**", actions: USE }],
  "Use tools": [{ pattern: "tools/**", actions: USE }],
  "Connect a device": [{ pattern: "device/NAME/**", actions: ["register"] }],
  "Do everything": [{ pattern: "**", actions: ACTIONS }],
};

export function scopeList(scopes) {
  const line = ({ pattern, actions, effect }) =>
    h(
      "li",
      effect === "deny" && h("strong.deny", "deny "),
      h("code", pattern),
      h("span.muted", ` ${actions.join(", ")}`),
    );
  return scopes.length ? h("ul.scopes", scopes.map(line)) : h("span.muted", "None");
}

/** Gives `{node, read}`. A new key is offered the usual sets to start from. */
export function scopesEditor(existing) {
  const [list, readers] = [h("div.fields"), new Set()];
  const another = button("Add a scope", () => add({ actions: USE }).querySelector("input").focus(), {
    look: "small",
    symbol: "plus",
  });

  function add(scope) {
    const { fields, read } = scopeFields(scope);
    const line = el(
      "div.scope",
      { role: "group", "aria-label": "Scope" },
      fields,
      button("", remove, { look: "quiet", symbol: "close", name: "Remove this scope" }),
    );
    function remove() {
      readers.delete(read);
      line.remove();
      another.focus();
    }
    readers.add(read);
    list.append(line);
    return line;
  }

  function replaceWith(scopes) {
    readers.clear();
    fill(list);
    scopes.forEach(add);
  }

  const preset = select(Object.keys(PRESETS).map((name) => [name, name]));
  preset.addEventListener("change", () => replaceWith(PRESETS[preset.value]));
  replaceWith(existing ?? PRESETS[preset.value]);
  const hint = h(
    "p.hint",
    "In a pattern, * is one segment and ** any number. No action implies another, and a deny wins.",
  );
  return {
    node: [
      !existing && field("Start from", preset),
      h("fieldset", h("legend", "Scopes"), hint, list, another),
    ],
    read: () => [...readers].map((read) => read()),
  };
}

function scopeFields(scope) {
  const effect = select(
    [
      ["allow", "Allow"],
      ["deny", "Deny"],
    ],
    scope.effect,
  );
  const pattern = input({
    required: true,
    class: "mono",
    "aria-label": "Pattern",
    placeholder: "tools/github/**",
    value: scope.pattern,
  });
  const boxes = ACTIONS.map((action) => [action, checkbox(scope.actions.includes(action))]);
  effect.ariaLabel = "Effect";

  function read() {
    const actions = boxes.filter(([, box]) => box.checked).map(([action]) => action);
    if (!actions.length && scope.actions.length)
      throw new Error(`Choose at least one action for ${pattern.value}, or remove that scope.`);
    return { pattern: pattern.value.trim(), actions, ...(effect.value === "deny" && { effect: "deny" }) };
  }

  return {
    fields: [
      effect,
      pattern,
      h(
        "div.ticks",
        boxes.map(([action, box]) => tick(action, box)),
      ),
    ],
    read,
  };
}
