import { keepKey, takeSignOutReason } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { rightsOn } from "../lib/rights.js";
import { notice } from "../parts/blocks.js";
import { field, form, input } from "../parts/forms.js";
import { showGate } from "../parts/gate.js";

const UNKNOWN = "The bridge does not accept this key. It may be mistyped, disabled or expired.";

export function showSignIn() {
  const reason = takeSignOutReason();
  const secret = input({ type: "password", autocomplete: "current-password", required: true });

  async function signIn() {
    const key = secret.value.trim();
    // `fetch` refuses other characters in a header, with an error that looks like the network's.
    if (!/^[ -~]+$/.test(key)) throw new Error(UNKNOWN);
    await rightsOn([], { key }).catch((error) =>
      Promise.reject(error.status === 401 ? new Error(UNKNOWN) : error),
    );
    enter(key);
  }

  showGate(
    "Sign in",
    reason && notice("warn", reason),
    form(
      field("Key", secret, "It is kept in this tab only. You will see what it may use."),
      "Sign in",
      signIn,
    ),
    h(
      "p.footnote",
      "The first key is in the file ",
      h("code", "admin-key"),
      " in the daemon's data directory, or in ",
      h("code", "XWBRIDGE_ADMIN_KEY"),
      ".",
    ),
  );
}

export function enter(key) {
  keepKey(key);
  location.reload();
}
