import { listAll, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refresh } from "../lib/routes.js";
import { empty, header, rows, when } from "../parts/blocks.js";
import { button, rowButton } from "../parts/buttons.js";
import { ask, confirmChange } from "../parts/dialogs.js";
import { field, input, secretArea, typed } from "../parts/forms.js";

export async function secretsPage({ signal }) {
  const secrets = await listAll("system/secret/list", signal);
  const row = ({ name, updatedAt }) => ({
    symbol: "secrets",
    title: name,
    about: ["Set ", when(updatedAt)],
    aside: [rowButton("Replace", name, () => replace(name)), rowButton("Delete", name, () => remove(name))],
  });
  return [
    header(
      "Secrets",
      "Credentials that nodes send to their upstreams. Nobody can read one back.",
      button("New secret", () => add(secrets), { look: "primary", symbol: "plus" }),
    ),
    secrets.length
      ? rows(secrets.map(row))
      : empty("No secrets yet", "Add an API token here, and choose it when you mount its server."),
  ];
}

function set(title, before, nameOf) {
  const value = secretArea({ required: true });
  const fields = [before, field("Value", value, "It is stored encrypted, and used from the next call.")];
  return ask(title, fields, "Save", () =>
    post("system/secret/set", { name: nameOf(), value: value.value.trim() }),
  ).then((done) => done && refresh());
}

function add(existing) {
  const name = input({ required: true, placeholder: "github-token" });
  return set("New secret", field("Name", name), () => {
    if (existing.some((secret) => secret.name === typed(name)))
      throw new Error("A secret has this name already. To change its value, use Replace.");
    return typed(name);
  });
}

const replace = (name) => set(`Replace ${name}`, h("p", "The old value is lost."), () => name);

const remove = (name) =>
  confirmChange(`Delete ${name}?`, "Calls to nodes that name it will fail.", "Delete", () =>
    post("system/secret/delete", { name }),
  );
