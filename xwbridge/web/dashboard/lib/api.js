// Requests to the daemon. The key lives in this tab's sessionStorage, and leaves it only as a header.

import { parseExactly } from "./json.js";

const BASE = new URL("../", location.href);
const KEY = "key";

export class ApiError extends Error {
  /** `status` is 0 if no answer came. `code` is the protocol's own. */
  constructor(message, status, code) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export function keepKey(key) {
  sessionStorage.setItem(KEY, key);
}

/** Starts the page anew, so that nothing that the key could see is left in it. With a `reason`, the address stays. */
export function signOut(reason) {
  sessionStorage.clear();
  if (reason) sessionStorage.setItem("signed-out", reason);
  else history.replaceState(null, "", location.pathname);
  location.reload();
}

export function takeSignOutReason() {
  const reason = sessionStorage.getItem("signed-out");
  sessionStorage.removeItem("signed-out");
  return reason;
}

export const addressOf = (route) => new URL(`./${route}`, BASE).href;

export const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");

/** The route in a link that the daemon made. Its public address may not be the one that this page uses. */
export function routeIn(link, start) {
  const path = new URL(link, BASE).pathname;
  return path.slice(path.indexOf(`/${start}`) + 1);
}

/** The response, if it is a success. With `key`, that is sent instead of the tab's; null sends none. */
export async function send(method, route, { body, headers, signal, key } = {}) {
  const bearer = key === undefined ? sessionStorage.getItem(KEY) : key;
  const sent = {
    Accept: "application/json",
    ...(bearer && { Authorization: `Bearer ${bearer}` }),
    ...headers,
  };
  let response;
  try {
    response = await fetch(addressOf(route), { method, body, signal, headers: sent, cache: "no-store" });
  } catch (error) {
    throw signal?.aborted ? error : new ApiError("The bridge did not answer.", 0);
  }
  if (response.ok) return response;
  if (response.status === 401 && key === undefined && bearer)
    signOut("Your key no longer works. Sign in with another.");
  throw failure(response.status, await response.text());
}

export function failure(status, text) {
  try {
    const body = JSON.parse(text);
    const { message, code } = body.error ?? body;
    if (message) return new ApiError(message, status, code);
  } catch {
    // A proxy in front of the daemon wrote it.
  }
  return new ApiError(`The bridge answered HTTP ${status}.`, status);
}

export const jsonOf = async (response) => parseExactly(await response.text());

export async function get(route, options) {
  return jsonOf(await send("GET", route, options));
}

export async function post(route, value = {}, options = {}) {
  const headers = { "Content-Type": "application/json", ...options.headers };
  return jsonOf(await send("POST", route, { ...options, headers, body: JSON.stringify(value) }));
}

/** A route such as `~help` on a path of the tree, where the root is "". */
export const on = (path, verb) => (path ? `${encodePath(path)}/${verb}` : verb);

/** Every item of a listing that is known to be small. */
export async function listAll(route, signal) {
  const items = [];
  let cursor;
  do {
    const page = await post(route, { opts: { limit: 200, cursor } }, { signal });
    items.push(...page.items);
    cursor = page.cursor;
  } while (cursor);
  return items;
}
