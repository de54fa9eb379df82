import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refresh } from "../lib/routes.js";
import { badge, header, table, when } from "../parts/blocks.js";
import { button, rowButton } from "../parts/buttons.js";
import { ask, confirmChange, tellSecret } from "../parts/dialogs.js";
import { field, input, select, typed } from "../parts/forms.js";
import { paged } from "../parts/lists.js";
import { scopeList, scopesEditor } from "./scopes.js";

const DAY_MS = 86_400_000;
const LIFETIMES = [
  ["never", "Never"],
  ["1", "In a day"],
  ["30", "In 30 days"],
  ["90", "In 90 days"],
  ["365", "In a year"],
];

export async function keysPage({ me, signal }) {
  const columns = {
    Owner: (key) => [
      h("strong", key.owner),
      key.id === me.id && h("span.muted", " (this key)"),
      h("div.muted", key.description),
    ],
    Scopes: (key) => [
      scopeList(key.scopes),
      key.registerPaths && h("div.muted", `Mounts only under: ${key.registerPaths.join(", ") || "nothing"}`),
    ],
    State: (key) => [
      badge(stateOf(key)),
      stateOf(key) === "active" && key.expiresAt && h("div.muted", "Expires ", when(key.expiresAt)),
    ],
    Actions: (key) => actionsFor(key, key.id === me.id),
  };
  const load = (cursor) => post("system/sk/list", { opts: { cursor, limit: 200 } }, { signal });
  return [
    header(
      "Keys",
      "One kind of key serves people, the app, agents and devices.",
      button("New key", issue, { look: "primary", symbol: "plus" }),
    ),
    await paged(load, (keys) => table(columns, keys)),
  ];
}

const stateOf = (key) =>
  key.disabled ? "disabled" : new Date(key.expiresAt) < Date.now() ? "expired" : "active";

function actionsFor(key, isOwn) {
  const small = (label, action) => rowButton(label, `the key of ${key.owner}`, action);
  const toggle = () =>
    post("system/sk/update", { id: key.id, patch: { disabled: !key.disabled } }).then(refresh);

  const consequence = `It stops working at once, and for good.${isOwn ? " You are signed in with it." : ""}`;
  const revoke = () =>
    confirmChange(`Revoke the key of ${key.owner}?`, consequence, "Revoke", () =>
      post("system/sk/delete", { id: key.id }),
    );

  return h(
    "div.actions",
    small("Edit", () => edit(key)),
    !isOwn && small(key.disabled ? "Enable" : "Disable", toggle),
    small("Revoke", revoke),
  );
}

function keyFields(key = {}) {
  const owner = input({ required: true, placeholder: "user:ann", value: key.owner });
  const description = input({ value: key.description });
  const lifetime = select([...(key.expiresAt ? [["kept", "As it is"]] : []), ...LIFETIMES]);
  const scopes = scopesEditor(key.scopes);
  const expiry = () =>
    lifetime.value === "kept"
      ? key.expiresAt
      : lifetime.value === "never"
        ? undefined
        : new Date(Date.now() + lifetime.value * DAY_MS);
  return {
    fields: [
      h(
        "div.inline",
        field("Owner", owner, "Its keys share sessions and files."),
        field("Expires", lifetime),
      ),
      field("Description", description),
      scopes.node,
    ],
    read: () => ({
      owner: typed(owner),
      description: typed(description),
      expiresAt: expiry(),
      scopes: scopes.read(),
    }),
  };
}

async function issue() {
  const { fields, read } = keyFields();
  const issued = await ask("New key", fields, "Create key", () => post("system/sk/write", read()));
  if (!issued) return;
  await tellSecret(`The key of ${issued.key.owner}`, issued.secret);
  refresh();
}

async function edit(key) {
  const { fields, read } = keyFields(key);
  // Only what was changed, so that another admin's change to the rest stays. In a patch, only null clears a field.
  const before = read();
  const isChanged = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]);
  const patch = () =>
    Object.fromEntries(
      Object.entries(read())
        .filter(isChanged)
        .map(([name, value]) => [name, value ?? null]),
    );
  if (await ask("Edit key", fields, "Save", () => post("system/sk/update", { id: key.id, patch: patch() })))
    refresh();
}
