// The server's limits on a message from a browser, checked before the message is saved.

const MAX_SUBJECT_CHARACTERS = 2000;
const MAX_BODY_BYTES = 128 * 1024;

const BLANK = /^[\s\p{Cc}\p{Default_Ignorable_Code_Point}]*$/u;
const encoder = new TextEncoder();

/** Return the message to send. Invisible characters that the server refuses, which come from pasting, are replaced. */
export function cleanMessage({ subject, text }) {
  const whole = (words) => words.replace(/\p{Surrogate}/gu, "\ufffd");
  const line = whole(subject).replace(/[\p{Cc}\u2028\u2029]+/gu, " ").trim();
  return { text: whole(text).replaceAll("\0", ""), ...(line && { subject: line }) };
}

/** Return the field to change and what to tell the customer, or null if the message can be sent. */
export function findMistake(message) {
  const overSubject = [...(message.subject ?? "")].length - MAX_SUBJECT_CHARACTERS;
  if (overSubject > 0) {
    return { field: "subject", advice: `The subject is ${characters(overSubject)} too long. Shorten it.` };
  }
  if (BLANK.test(message.text)) return { field: "text", advice: "The message is empty. Tell us how we can help." };
  const overText = charactersOverLimit(message);
  if (overText > 0) {
    const advice = `The message is ${characters(overText)} too long. Shorten it, or send it in parts.`;
    return { field: "text", advice };
  }
  return null;
}

/** Count the characters at the end of the text that do not fit. The limit is in bytes, of which one takes 1 to 6. */
function charactersOverLimit(message) {
  const size = (value) => encoder.encode(JSON.stringify(value)).length;
  if (size(message) <= MAX_BODY_BYTES) return 0;
  const text = [...message.text];
  let room = MAX_BODY_BYTES - size({ ...message, text: "" });
  return text.length - text.findIndex((character) => (room -= size(character) - size("")) < 0);
}

function characters(count) {
  return `${count.toLocaleString("en")} character${count === 1 ? "" : "s"}`;
}
