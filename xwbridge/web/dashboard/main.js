// Decides what this tab shows: set-up, signing in, or the dashboard.

import { get, hasKey } from "./lib/api.js";
import { showSetup } from "./pages/setup.js";
import { showSignIn } from "./pages/sign-in.js";
import { showUnavailable } from "./pages/unavailable.js";
import { showDashboard } from "./shell.js";

try {
  const status = await get("~setup/status", { key: null });
  if (status.pairingRequired) showSetup(status.state);
  else if (hasKey()) await showDashboard();
  else showSignIn();
} catch (error) {
  showUnavailable(error);
}
