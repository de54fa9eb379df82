import { post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { refresh } from "../../lib/routes.js";
import { card, notice } from "../../parts/blocks.js";
import { toast } from "../../parts/buttons.js";
import { form } from "../../parts/forms.js";
import { argumentsEditor } from "../../parts/schema-fields.js";

export async function generalTab(node, signal) {
  const [schema, status] = await Promise.all(
    ["schema", "get"].map((name) => post(`${node}/${name}`, {}, { signal })),
  );
  const settings = argumentsEditor(schema, status.desired);

  async function save() {
    const { revision } = await post(`${node}/update`, {
      expectedRevision: status.revision,
      settings: settings.read(),
    });
    await post(`${node}/apply`, { expectedRevision: revision });
    toast("The settings are in force.");
    refresh();
  }

  return [
    status.state === "pending" &&
      notice("warn", "These settings were saved but not applied. Earlier ones are still in force."),
    card(
      h(
        "div.settings",
        form([h("p.muted", "An empty field returns to its default."), settings.node], "Save and apply", save),
      ),
    ),
  ];
}
