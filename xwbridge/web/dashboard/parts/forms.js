import { el, fill, h, uniqueId } from "../lib/dom.js";
import { problem } from "./blocks.js";

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

export function input(attributes = {}) {
  // Browsers ignore "off" here, and would fill in the key that was saved at sign-in.
  const autocomplete = attributes.type === "password" ? "new-password" : "off";
  return el("input", { ...VERBATIM, autocomplete, ...attributes });
}

export const textarea = (attributes = {}) => el("textarea", { ...VERBATIM, ...attributes });

/** Hidden as a password is, but it keeps the line breaks of what is pasted, such as a private key. Enter submits. */
export function secretArea(attributes = {}) {
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  return textarea({ rows: 1, class: "masked", onkeydown, ...attributes });
}

/** `options` are pairs of a value and a label. */
export function select(options, chosen) {
  return h(
    "select",
    options.map(([value, label]) => el("option", { value, selected: value === chosen }, label)),
  );
}

/** A control's text without stray spaces, or undefined if there is none. */
export const typed = (control) => control.value.trim() || undefined;

export function field(label, control, hint) {
  control.id = uniqueId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.field",
    el("label", { for: control.id }, label),
    control,
    hint && el("p.hint", { id: `${control.id}-hint` }, hint),
  );
}

export const checkbox = (checked) => el("input", { type: "checkbox", checked });

export const tick = (label, box) => h("label.tick", box, label);

/** What `submit` throws is shown above the buttons, and what was typed stays. */
export function form(fields, label, submit, { look = "primary", beside } = {}) {
  const outcome = h("div.outcome");
  const send = el(`button.button.${look}`, { type: "submit" }, label);

  async function onsubmit(event) {
    event.preventDefault();
    if (send.ariaBusy) return;
    send.ariaBusy = "true";
    fill(outcome);
    try {
      await submit();
    } catch (error) {
      fill(outcome, problem(error)).scrollIntoView({ block: "nearest" });
    } finally {
      send.ariaBusy = null;
    }
  }

  return el("form.form", { onsubmit }, fields, outcome, h("div.actions", send, beside));
}

/** Shows the fields that belong to the choice, and keeps the others out of the form's validation. */
export function dependingOn(choice, fieldsByValue) {
  const node = h("div.fields");
  const show = () => fill(node, fieldsByValue[choice.value]);
  choice.addEventListener("change", show);
  return show();
}
