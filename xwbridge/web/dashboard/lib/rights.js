// What the key may do. The daemon decides; this only keeps the dashboard from offering what it would refuse.

import { get } from "./api.js";

/** `may(path, ...actions)` answers for these paths, and is true if the key can also see the path. */
export async function rightsOn(paths, options) {
  const query = new URLSearchParams(paths.map((path) => ["path", path]));
  const { may, ...key } = await get(`api/key?${query}`, options);
  return {
    ...key,
    may: (path, ...actions) => ["read", ...actions].every((action) => may[path].includes(action)),
  };
}
