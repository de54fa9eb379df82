// The agent API: JSON-RPC over POST, with updates as server-sent events.

import { ApiError, post, send } from "./api.js";

const ROUTE = "acp/rpc";
// The daemon sends a keep-alive every 20 s, so a longer silence is a dead connection.
const SILENCE_MS = 50_000;

export const NO_SUCH_SESSION = -32004;

const request = (method, params) => ({ jsonrpc: "2.0", id: 1, method, params });

function resultOf(frame) {
  if (frame.error) throw new ApiError(frame.error.message, 200, frame.error.code);
  return frame.result;
}

export async function rpc(method, params = {}, signal) {
  return resultOf(await post(ROUTE, request(method, params), { signal }));
}

/** Gives the result, or undefined as soon as `onUpdate` returns true. */
export async function stream(method, params, onUpdate, signal) {
  const body = JSON.stringify(request(method, params));
  const headers = { Accept: "text/event-stream", "Content-Type": "application/json" };
  const response = await send("POST", ROUTE, { body, headers, signal });
  if (!response.headers.get("Content-Type").startsWith("text/event-stream"))
    return resultOf(await response.json());
  for await (const line of linesOf(response.body)) {
    if (!line.startsWith("data: {")) continue;
    const frame = JSON.parse(line.slice("data: ".length));
    if ("id" in frame) return resultOf(frame);
    if (frame.method === "session.update" && onUpdate(frame.params)) return undefined;
  }
  throw new ApiError("The connection to the bridge was lost.", 0);
}

/** Ends early if the connection breaks or goes silent. */
async function* linesOf(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const hangUp = () => reader.cancel().catch(() => {});
  let unfinished = "";
  try {
    for (;;) {
      const watchdog = setTimeout(hangUp, SILENCE_MS);
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      clearTimeout(watchdog);
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      yield* lines;
    }
  } finally {
    hangUp();
  }
}

/** The agents that this key may use. */
export async function agents(signal) {
  const { providerCatalog, gatewayProviders } = await rpc("acp.capabilities", {}, signal);
  return [...providerCatalog, ...gatewayProviders];
}
