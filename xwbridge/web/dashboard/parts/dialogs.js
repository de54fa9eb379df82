import { el, h, uniqueId } from "../lib/dom.js";
import { refresh } from "../lib/routes.js";
import { notice } from "./blocks.js";
import { button, copyable } from "./buttons.js";
import { form } from "./forms.js";

/** `content` is given the function that closes it. The promise gives what that was called with. */
export function dialog(title, content) {
  return new Promise((resolve) => {
    let answer;
    const id = uniqueId();
    const node = el("dialog", { "aria-labelledby": id }, el("h2", { id }, title));
    node.append(
      content((value) => {
        answer = value;
        node.close();
      }),
    );
    node.addEventListener("close", () => {
      node.remove();
      resolve(answer);
    });
    document.body.append(node);
    node.showModal();
  });
}

/** It stays open until `submit` succeeds, and gives its result. Cancelling gives undefined. */
export function ask(title, fields, label, submit, look = "primary") {
  return dialog(title, (close) => {
    const cancel = button("Cancel", () => close());
    // So that a stray Enter destroys nothing.
    cancel.autofocus = look === "danger";
    return form(fields, label, async () => close((await submit()) ?? true), { look, beside: cancel });
  });
}

export const confirm = (title, consequence, label, act) =>
  ask(title, h("p", consequence), label, act, "danger");

/** `confirm`, after which the page is loaded again. */
export const confirmChange = (...question) => confirm(...question).then((done) => done && refresh());

export function tell(title, ...children) {
  return dialog(title, (close) =>
    h(
      "div.form",
      children,
      h(
        "div.actions",
        button("Done", () => close(), { look: "primary" }),
      ),
    ),
  );
}

export const tellSecret = (title, secret) =>
  tell(title, notice("warn", "Store it now: it is not shown again."), copyable(secret));
