// The dashboard's own addresses: #/<section>/<rest>?<query>.

import { encodePath } from "./api.js";

export function to(section, rest = "", query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${section}${rest && `/${encodePath(rest)}`}${search && `?${search}`}`;
}

/** Throws if the address has a broken escape. */
export function current() {
  const [, section, rest, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  return {
    section: section || "overview",
    rest: decodeURIComponent(rest),
    query: new URLSearchParams(search),
  };
}

export function go(address) {
  if (location.hash === address) refresh();
  else location.hash = address;
}

/** Loads the page's data again. */
export function refresh() {
  dispatchEvent(new Event("refresh"));
}
