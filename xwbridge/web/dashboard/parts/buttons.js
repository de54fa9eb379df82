import { el, h } from "../lib/dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;

/** `action` is given the click. Its failure is shown, and a click while it still runs is ignored. `look` is a list of classes. */
export function button(label, action, { look = "", symbol, name } = {}) {
  const node = el(
    `button.button.${look}`,
    { type: "button", "aria-label": name, onclick },
    symbol && icon(symbol),
    label,
  );

  async function onclick(click) {
    // Not `disabled`, which would lose the keyboard's place.
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await action(click);
    } catch (error) {
      toast(error.message, "bad");
    } finally {
      node.ariaBusy = null;
    }
  }

  return node;
}

/** For a row of a list. A screen reader also says its `subject`. */
export const rowButton = (label, subject, action) =>
  button(label, action, { look: "small", name: `${label} ${subject}` });

/** Browsers offer the clipboard only over HTTPS and on loopback. */
function copyButton(text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  return navigator.clipboard ? button("Copy", copy) : null;
}

export const copyable = (text) => h("div.copyable", h("code", text), copyButton(text));

export function toast(message, tone = "plain") {
  document.querySelector(".toast")?.remove();
  // As a popover it is also above an open dialog.
  const node = el(
    `div.toast.${tone}`,
    { popover: "manual", role: tone === "bad" ? "alert" : "status" },
    message,
  );
  document.body.append(node);
  node.showPopover();
  setTimeout(() => node.remove(), TOAST_MS);
}
