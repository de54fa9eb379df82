import { post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { refresh } from "../../lib/routes.js";
import { badge, section, table } from "../../parts/blocks.js";
import { button, rowButton, toast } from "../../parts/buttons.js";
import { commandsOf } from "./managed.js";

// These come from the data directory and the configuration file.
const PROVIDED = ["local", "s3"];

function testOf({ validated, validation }) {
  if (validation) return validated ? badge("ok", "Passed its test") : badge("failed", "Failed its test");
  return !validated && badge("pending", "Not tested");
}

export async function storageTab(node, signal) {
  const [{ run }, { items }] = await Promise.all([
    commandsOf(node, signal),
    post(`${node}/list`, {}, { signal }),
  ]);

  function actionsFor({ id, name, revision, activeRevision, active }) {
    const known = { id, expectedRevision: revision };
    const opener = (label, command) =>
      rowButton(label, name, () =>
        run(command, `${label} ${name}`, { ...known, expectedActiveRevision: activeRevision }),
      );

    async function test() {
      const { validated } = await post(`${node}/test`, known);
      toast(`${name} ${validated ? "passed" : "failed"} the test.`, validated ? "plain" : "bad");
      refresh();
    }

    const isOurs = !PROVIDED.includes(id);
    return h(
      "div.actions",
      rowButton("Test", name, test),
      !active && opener("Activate", "activate"),
      isOurs && [opener("Re-key", "update"), !active && opener("Delete", "delete")],
    );
  }

  const columns = {
    Name: (backend) => h("strong", backend.name),
    Place: (backend) =>
      backend.bucket ? h("code", `${backend.endpoint}/${backend.bucket}`) : "The data directory",
    State: (backend) => [backend.active && [badge("active"), " "], testOf(backend)],
    Actions: actionsFor,
  };
  const add = button("Add a bucket", () => run("write", "Add a bucket"), { look: "small", symbol: "plus" });
  return section(
    "Back ends",
    [
      h("p.muted", "New files go to the active one. What is stored stays where it is."),
      table(columns, items),
    ],
    add,
  );
}
