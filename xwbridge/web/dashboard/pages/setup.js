// The wizard for a daemon that waits for set-up or recovery.

import { get, post } from "../lib/api.js";
import { el, h } from "../lib/dom.js";
import { code, facts, notice } from "../parts/blocks.js";
import { button, copyable } from "../parts/buttons.js";
import { dependingOn, field, form, input, select, typed } from "../parts/forms.js";
import { showGate } from "../parts/gate.js";
import { parseNamed } from "../parts/schema-fields.js";
import { enter } from "./sign-in.js";
import { untilReady } from "./unavailable.js";

const STEPS = ["Pair", "Database", "Files", "Finish"];

export function showSetup(state) {
  const token = input({ type: "password", required: true });
  const purpose = select([
    ["new", "Set up a new instance"],
    ["recover", "Recover one whose database survives"],
  ]);
  const isNew = () => state === "setup" && purpose.value === "new";
  const run = (command) => [
    h("p", "To show that this daemon is yours, run this on its machine, as its user:"),
    code(command),
  ];

  async function pair() {
    const paired = { key: null, headers: { "x-tb-setup-token": token.value.trim() } };
    const defaults = await get("~setup/defaults", paired).catch((error) => {
      throw error.status === 403
        ? new Error("This token is wrong, used up, or over an hour old. Make a new one.")
        : error;
    });
    (isNew() ? configure : recover)(paired, defaults);
  }

  const fields = [
    state === "setup"
      ? [
          field("What to do", purpose),
          dependingOn(purpose, { new: run("xwbridge pair"), recover: run("xwbridge pair --recover") }),
        ]
      : [
          notice("warn", "The bridge cannot use its database or its keys. Its log says why."),
          run("xwbridge pair"),
        ],
    field("Pairing token", token, "If the daemon has a --data-dir, give the command the same one."),
  ];
  showGate(
    state === "setup" ? "Set up xwbridge" : "Recover xwbridge",
    state === "setup" && progress(0),
    form(fields, "Continue", pair),
  );
  // What was lost may come back without anyone's help.
  if (state !== "setup") untilReady().then(() => location.reload());
}

function progress(step) {
  return h(
    "ol.steps",
    STEPS.map((name, index) =>
      el(index < step ? "li.done" : "li", { "aria-current": index === step && "step" }, name),
    ),
  );
}

function configure(paired, defaults) {
  const [database, files] = [databaseStep(defaults), filesStep(defaults)];
  const origin = input({ type: "url", placeholder: "https://bridge.example.com" });
  const back = (show) => ({ beside: button("Back", show) });

  const showDatabase = () =>
    showGate("Where to keep data", progress(1), form(database.fields, "Continue", showFiles));
  const showFiles = () =>
    showGate(
      "Where to keep files",
      progress(2),
      form(files.fields, "Continue", showReview, back(showDatabase)),
    );

  function showReview() {
    const fields = [
      facts([
        ["Database", database.chosen()],
        ["Files", files.chosen()],
      ]),
      field("Public address", origin, "Optional. What links to this bridge start with."),
      h("p.muted", "Each service is tested before anything is written."),
    ];
    showGate("Check and finish", progress(3), form(fields, "Set up", finish, back(showFiles)));
  }

  async function finish() {
    const settings = typed(origin) && { canonicalOrigin: typed(origin) };
    const { adminSk } = await post(
      "~setup/configure",
      { ...database.read(), ...files.read(), settings },
      paired,
    );
    showGate(
      "Your bridge is ready",
      notice("warn", "This is your admin key. Store it now: it is not shown again."),
      copyable(adminSk),
      h(
        "div.actions",
        button("Open the dashboard", () => untilReady().then(() => enter(adminSk)), { look: "primary" }),
      ),
    );
  }

  showDatabase();
}

/** A step that offers what the daemon has anyway, or one other service. */
function either(label, usual, other, fields, read) {
  const choice = select([
    ["usual", usual],
    ["other", other],
  ]);
  return {
    fields: [field(label, choice), dependingOn(choice, { other: fields })],
    chosen: () => choice.selectedOptions[0].text,
    read: () => (choice.value === "other" ? read() : {}),
  };
}

function databaseStep(defaults) {
  const [url, redis] = [input({ type: "password", required: true }), input({ type: "password" })];
  const usual = defaults.databaseConfigured
    ? `PostgreSQL on ${defaults.databaseHost}, as configured`
    : "SQLite, in the data directory";
  const fields = [
    field("PostgreSQL URL", url, "Of an empty database: postgresql://user:password@host/name"),
    field("Redis URL", redis, "Optional. Replicas use it to tell each other of changes."),
  ];
  return either("Database", usual, "A PostgreSQL server", fields, () => ({
    databaseUrl: typed(url),
    redisUrl: typed(redis),
  }));
}

function filesStep({ storage }) {
  const controls = {
    endpoint: ["Endpoint", input({ type: "url", required: true, placeholder: "https://s3.example.com" })],
    bucket: ["Bucket", input({ required: true })],
    region: ["Region", input({ placeholder: "us-east-1" })],
    accessKeyId: ["Access key id", input({ required: true })],
    secretAccessKey: ["Secret access key", input({ type: "password", required: true })],
  };
  const read = () => ({
    storage: Object.fromEntries(
      Object.entries(controls).map(([name, [, control]]) => [name, typed(control)]),
    ),
  });
  const usual = storage ? `The bucket ${storage.bucket}, as configured` : "In the data directory";
  return either(
    "Files",
    usual,
    "An S3 bucket",
    Object.values(controls).map(([label, control]) => field(label, control)),
    read,
  );
}

function recover(paired) {
  const [url, file] = [input({ type: "password" }), input({ type: "file", accept: ".json" })];

  async function finish() {
    const backup = file.files[0] && parseNamed("Key backup", await file.files[0].text());
    await post("~setup/recover", { databaseUrl: typed(url), backup }, paired);
    await untilReady();
    location.reload();
  }

  const fields = [
    field("PostgreSQL URL", url, "Only if the database has a new address."),
    field("Key backup", file, "Only if the root key is lost: the file from Settings, Instance keys."),
  ];
  showGate("Recover xwbridge", form(fields, "Recover", finish));
}
