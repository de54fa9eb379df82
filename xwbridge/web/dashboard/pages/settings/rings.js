import { post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { save } from "../../lib/files.js";
import { pretty } from "../../lib/json.js";
import { badge, section, table, when } from "../../parts/blocks.js";
import { rowButton } from "../../parts/buttons.js";
import { commandsOf } from "./managed.js";

const RINGS = {
  encryption: ["Encryption", "It protects secrets, grants and device mailboxes."],
  signing: ["Signing", "It seals links, upload tokens and cursors."],
};

export async function ringsTab(node, signal) {
  const [{ run }, status] = await Promise.all([
    commandsOf(node, signal),
    post(`${node}/status`, {}, { signal }),
  ]);

  function ring([target, [title, about]]) {
    const known = { expectedRevision: status.revision, target };
    const columns = {
      Key: (key) => h("code", key.keyId),
      State: (key) =>
        key.active
          ? badge("active")
          : key.retireAfter
            ? ["Can be retired ", when(key.retireAfter)]
            : "Not active",
      "Stored values": (key) => key.references,
      Actions: ({ keyId, active }) =>
        !active &&
        h(
          "div.actions",
          rowButton("Retire", keyId, () => run("retire", `Retire ${keyId}`, { ...known, keyId })),
        ),
    };
    const rotate = rowButton("Rotate", `the ${target} key`, () =>
      run("rotate", `Rotate the ${target} key`, known),
    );
    return section(title, [h("p.muted", about), table(columns, status[target].keys)], rotate);
  }

  const jobColumns = {
    Rotation: (job) => h("code", job.id),
    State: (job) => [badge(job.status), job.error && h("div.muted", job.error)],
    Actions: (job) =>
      job.status === "failed" &&
      h(
        "div.actions",
        rowButton("Resume", job.id, () => run("resume", "Resume the rotation", { jobId: job.id })),
      ),
  };

  async function backUp() {
    const backup = await run("backup", "Download a backup of the keys");
    if (backup) save(pretty(backup), "xwbridge-keys.json");
  }

  const warning = h(
    "p.muted",
    "It stands in for a lost root key. With a copy of the database it reveals every secret, so keep the two apart.",
  );
  return [
    Object.entries(RINGS).map(ring),
    status.jobs.length > 0 && section("Rotations", table(jobColumns, status.jobs)),
    section("Backup", warning, rowButton("Download", "a backup", backUp)),
  ];
}
