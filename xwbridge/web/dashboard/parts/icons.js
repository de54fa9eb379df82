import { svg } from "../lib/dom.js";

// Strokes on a grid of 20 by 20.
const PATHS = {
  overview: "M2 10h3.5L8 4l4 12 2.5-6H18",
  sessions: "M3 4h14v10H9l-4 3v-3H3zM7 9h6",
  tools: "M10 2.5l7 3.5v8l-7 3.5L3 14V6zM3 6l7 3.5L17 6M10 9.5v8",
  devices: "M3 4h14v9H3zM7 17h6M10 13v4",
  store: "M2.5 4h15v4h-15zM4 8v8h12V8M8 11h4",
  keys: "M9 11l7.5-7.5M14 6l2.5 2.5M10 13.5a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0",
  secrets: "M4 9h12v8H4zM7 9V6a3 3 0 0 1 6 0v3M10 12v2",
  audit: "M4.5 2.5h11v15h-11zM7.5 6.5h5M7.5 10h5M7.5 13.5h3",
  settings: "M3 6h8M15 6h2M3 14h2M9 14h8M15 6a2 2 0 1 1-4 0 2 2 0 0 1 4 0M9 14a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
  folder: "M2.5 4.5h5l2 2h8v9h-15z",
  command: "M4 6l4 4-4 4M10 14h6",
  menu: "M3 5h14M3 10h14M3 15h14",
  plus: "M10 4v12M4 10h12",
  close: "M5 5l10 10M15 5L5 15",
  download: "M10 3v10M6 9l4 4 4-4M4 17h12",
  upload: "M10 13V3M6 7l4-4 4 4M4 17h12",
  up: "M5 12.5l5-5 5 5",
  down: "M5 7.5l5 5 5-5",
};

export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
}
