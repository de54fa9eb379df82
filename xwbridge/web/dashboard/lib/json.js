/** `JSON.parse`, but an integer too large for a double is written back digit for digit. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    return isRounded ? JSON.rawJSON(context.source) : value;
  });
}

export const pretty = (value) => JSON.stringify(value, null, 2);

export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);
}
