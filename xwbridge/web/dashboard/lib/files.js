// Saving files. Whatever an agent or a user put in one, it must never be shown as a page of this origin.

import { el } from "./dom.js";

/** For an address that the daemon serves as an attachment. */
export function saveFrom(address, name) {
  el("a", { href: address, download: name }).click();
}

export function save(content, name) {
  const address = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  saveFrom(address, name);
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}
