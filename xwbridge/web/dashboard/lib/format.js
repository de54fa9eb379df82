// Numbers and times, as people read them.

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const STEPS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

export function ago(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const step = STEPS.find(([, length]) => Math.abs(seconds) >= length);
  if (!step) return seconds > 5 ? "in under a minute" : "just now";
  return relative.format(Math.round(seconds / step[1]), step[0]);
}

export function moment(time) {
  return new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 3);
  return `${number(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** "appliedRevision" and "result_unknown" as words, with a capital. */
export function words(name) {
  const spaced = name
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .replaceAll("_", " ")
    .toLowerCase();
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}
