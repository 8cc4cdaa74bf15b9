// Builds and encodes messages.

export function attachment(filename, content, { contentType, contentId } = {}) {
  const base64 = Buffer.from(content).toString("base64");
  return { filename, content: base64, content_type: contentType, content_id: contentId };
}

/** Return whether one key may name both encoded messages. A retry may come from another trace. */
export function isSameMessage(first, second) {
  const untraced = (body) => encode({ ...JSON.parse(body), traceparent: undefined });
  return first === second || untraced(first) === untraced(second);
}

/** Encode as JSON with sorted keys, so that equal fields give equal text. */
export function encode(fields) {
  return JSON.stringify(fields, function (name, value) {
    // JSON would write null, and the mail would go at once or never expire.
    if (value === null && this[name] instanceof Date) throw new RangeError(`${name} is an invalid date.`);
    if (typeof value === "number" && !Number.isFinite(value)) throw new RangeError(`${name} is not a finite number.`);
    if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
    return Object.fromEntries(Object.entries(value).sort(([first], [second]) => (first < second ? -1 : 1)));
  });
}
