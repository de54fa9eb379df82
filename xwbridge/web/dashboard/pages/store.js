import { addressOf, failure, post, routeIn } from "../lib/api.js";
import { el, fill, h } from "../lib/dom.js";
import { saveFrom } from "../lib/files.js";
import { bytes, moment } from "../lib/format.js";
import { refresh } from "../lib/routes.js";
import { empty, header, notice, table, when } from "../parts/blocks.js";
import { button, copyable, rowButton, toast } from "../parts/buttons.js";
import { confirmChange, tell } from "../parts/dialogs.js";
import { input } from "../parts/forms.js";
import { paged } from "../parts/lists.js";

const nameOf = (object) => object.filename ?? object.uri.split("/").at(-1);

export async function storePage({ me, signal }) {
  const mayWrite = me.may("system/store", "write");
  const progress = h("div.outcome");
  const picker = input({
    type: "file",
    multiple: true,
    hidden: true,
    "aria-label": "Files to upload",
    onchange: uploadAll,
  });

  async function uploadAll() {
    const files = [...picker.files];
    picker.value = "";
    try {
      for (const file of files) await upload(file, progress);
    } catch (error) {
      toast(error.message, "bad");
    }
    if (!signal.aborted) refresh();
  }

  const small = (label, action, object) => rowButton(label, nameOf(object), () => action(object));
  const columns = {
    Name: (object) => [h("strong", nameOf(object)), h("div.muted", h("code", object.uri))],
    Size: (object) => h("span.whole", bytes(object.size)),
    Added: (object) => when(object.createdAt),
    Actions: (object) =>
      h(
        "div.actions",
        small("Download", download, object),
        mayWrite && [small("Share", share, object), small("Delete", remove, object)],
      ),
  };
  const load = (cursor) => post("system/store/list", { opts: { cursor } }, { signal });
  return [
    header(
      "Store",
      `The files of ${me.owner}. No other owner can see them.`,
      mayWrite && [button("Upload", () => picker.click(), { look: "primary", symbol: "upload" }), picker],
    ),
    progress,
    await paged(
      load,
      (objects) => table(columns, objects),
      empty("No files yet", "Uploads show here, and files that devices send you."),
    ),
  ];
}

async function upload(file, place) {
  const bar = el("progress", { max: file.size || 1, "aria-label": `Uploading ${file.name}` });
  fill(place, notice("plain", `Uploading ${file.name}`, bar));
  const grant = await post("system/store/create_upload", {
    contentType: file.type || "application/octet-stream",
    filename: file.name,
    size: file.size,
  });
  // `fetch` cannot tell how much of a body has been sent.
  const request = new XMLHttpRequest();
  request.open("PUT", addressOf(routeIn(grant.url, "~store/")));
  for (const [name, value] of Object.entries(grant.headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = (event) => (bar.value = event.loaded);
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(file);
  });
  if (request.status === 0) throw new Error(`The upload of ${file.name} was cut off.`);
  if (request.status !== 200) throw failure(request.status, request.responseText);
}

async function download(object) {
  const { $ref } = await post("system/store/read", { uri: object.uri });
  saveFrom(addressOf(routeIn($ref, "~store/")), nameOf(object));
}

async function share(object) {
  const { $ref, shareId, expiresAt } = await post("system/store/share", { uri: object.uri });
  const revoke = () =>
    post("system/store/revoke_share", { shareId }).then(() =>
      fill(link, notice("plain", "The link no longer works.")),
    );
  const link = h(
    "div.fields",
    h("p", `Anyone with this link can download the file until ${moment(expiresAt)}.`),
    copyable($ref),
    button("End it now", revoke, { look: "small" }),
  );
  tell(`Share ${nameOf(object)}`, link);
}

function remove(object) {
  const consequence = "The file is lost, and every link to it stops working.";
  return confirmChange(`Delete ${nameOf(object)}?`, consequence, "Delete", () =>
    post("system/store/delete", { uri: object.uri }),
  );
}
