import { h, svg } from "../lib/dom.js";
import { number } from "../lib/format.js";

export const POINTS = 60;
const FEWEST_POINTS = 10;

/** The latest of `values` as a figure, above a line of them all. The line grows from the right. */
export function chart(title, unit, values) {
  const peak = Math.max(...values, 0);
  const end = Math.max(values.length, FEWEST_POINTS) - 1;
  const x = (index) => end + 1 - values.length + index;
  const line = values.map((value, index) => `${x(index)},${38 - (peak && (34 * value) / peak)}`).join(" ");
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${end} 40`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polyline", { class: "axis", points: `0,38 ${end},38` }),
    values.length > 1 && [
      svg("polygon", { points: `${x(0)},38 ${line} ${end},38` }),
      svg("polyline", { points: line }),
    ],
  );
  const latest = values.length ? number(values.at(-1)) : "–";
  return h(
    "figure.card.chart",
    h("figcaption", title),
    h("p", h("strong", latest), h("span", unit)),
    h("span.peak", peak > 0 && `peak ${number(peak)}`),
    picture,
  );
}
