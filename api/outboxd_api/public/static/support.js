// The support form. Open it as support.html#token=TOKEN. Add &user=ID to keep drafts when the token changes.

import { Outbox } from "./outboxd.js";

const BUTTONS = {
  writing: ["send"],
  sending: ["stop"],
  confirmed: ["another"],
  elsewhere: ["another"],
  rejected: ["send"],
  unconfirmed: ["retry", "another"],
};

const MAYBE_SENT = "We may already have your message. Retrying is safe: it cannot send it twice.";
const NEW_LINK = "This link has expired or was withdrawn. Open the form again from where you found it.";

const element = (id) => document.getElementById(id);
const fields = [element("subject"), element("text")];

let outbox;
let typingEntry; // The localStorage entry for text that is not yet submitted.
let shownKey = null; // The key of the draft shown in the form, or null while the user is writing.
let currentCall = null; // The AbortController of the call in progress.

function start() {
  // Move the token to this tab's storage, so that it is not in the address bar or in copied links.
  if (new URLSearchParams(location.hash.slice(1)).has("token")) {
    sessionStorage.setItem("outboxd:link", location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
  }
  const link = new URLSearchParams(sessionStorage.getItem("outboxd:link") ?? "");
  const token = link.get("token")?.trim();
  if (!token) return setStatus("rejected", "This link is incomplete", "It should end in #token= and a token.");

  const user = link.get("user") || hashToken(token);
  outbox = new Outbox({ token, user });
  typingEntry = `outboxd:typing:${user}`;
  element("form").hidden = false;

  const newest = outbox.pending().at(-1);
  if (newest && !localStorage.getItem(typingEntry)) showDraft(newest);
  else showTyping();
}

/** Return a 64-bit FNV-1a hash, which identifies a token's drafts without storing the token. */
function hashToken(text) {
  const mix = (hash, character) => BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
  return [...text].reduce(mix, 0xcbf29ce484222325n).toString(16);
}

function formMessage() {
  const subject = element("subject").value.trim();
  return { text: element("text").value, ...(subject && { subject }) };
}

function saveTyping() {
  if (fields.some((field) => field.value)) localStorage.setItem(typingEntry, JSON.stringify(formMessage()));
  else localStorage.removeItem(typingEntry);
}

function fill(message) {
  for (const field of fields) field.value = message[field.name] ?? "";
}

function showTyping() {
  shownKey = null;
  fill(JSON.parse(localStorage.getItem(typingEntry)) ?? {});
  show("writing");
}

function showDraft({ key, message }) {
  shownKey = key;
  fill(message);
  show("unconfirmed", "Not confirmed yet", MAYBE_SENT);
}

function submit() {
  if (shownKey) return; // Enter in a read-only field still submits the form.
  try {
    shownKey = outbox.save(formMessage());
  } catch {
    return show("rejected", "Not sent", "This browser has no room to save the message. Shorten it and try again.");
  }
  localStorage.removeItem(typingEntry);
  sendDraft();
}

async function sendDraft() {
  if (!outbox.pending().some(({ key }) => key === shownKey)) {
    return show("elsewhere", "Handled in another tab", "This message was confirmed, refused or discarded there.");
  }
  currentCall = new AbortController();
  show("sending", "Sending…", "Waiting for confirmation.");
  element("status").focus();
  const result = await outbox.retry(shownKey, { signal: currentCall.signal });
  currentCall = null;

  if (result.state === "confirmed" || result.messageId) {
    // An expired key counts as confirmed: it is random and only ever had this body, so its message is this one.
    outbox.discard(result.key);
    show("confirmed", "We have your message", `Your reference is ${result.receipt?.id ?? result.messageId}.`);
  } else if (result.state === "rejected") {
    shownKey = null;
    show("rejected", "Not sent", errorText(result.problem));
    saveTyping();
  } else {
    show("unconfirmed", "Not confirmed yet", adviceFor(result));
  }
  element("status").focus();
}

function errorText({ status, detail, errors }) {
  if (status === 401) return NEW_LINK;
  if (status === 429) return "Too many messages for now. Wait a little and try again.";
  const label = (field) => (field === "subject" ? "Subject" : "Message");
  return errors?.map(({ field, cause }) => `${label(field)}: ${cause}`).join(" ") || detail;
}

function adviceFor({ reason, problem, key }) {
  if (problem?.status === 401 || reason === "refused") return `We may already have your message. ${errorText(problem)}`;
  if (reason === "window_closed") return `This is too old to retry. Ask support whether they have message ${key}.`;
  return MAYBE_SENT;
}

function setStatus(state, headline, advice) {
  element("status").dataset.state = state;
  element("headline").textContent = headline;
  element("advice").textContent = advice;
}

function show(state, headline = "", advice = "") {
  setStatus(state, headline, advice);
  for (const field of fields) field.readOnly = shownKey !== null;
  for (const button of element("form").querySelectorAll("button")) button.hidden = !BUTTONS[state].includes(button.id);
  listEarlier();
}

function listEarlier() {
  const earlier = outbox.pending().filter(({ key }) => key !== shownKey);
  element("earlier").hidden = earlier.length === 0 || currentCall !== null;
  element("earlier-list").replaceChildren(...earlier.map(earlierItem));
}

function earlierItem(draft) {
  const item = element("earlier-item").content.cloneNode(true);
  const when = new Date(draft.createdAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  item.querySelector("strong").textContent = draft.message.subject ?? draft.message.text.slice(0, 200);
  item.querySelector("time").textContent = when;
  item.querySelector("[data-action=open]").addEventListener("click", () => {
    showDraft(draft);
    element("status").focus();
  });
  item.querySelector("[data-action=discard]").addEventListener("click", () => {
    outbox.discard(draft.key);
    listEarlier();
    element("subject").focus();
  });
  return item;
}

/** Handle clicks, but ignore the second of a double click: it lands on the button that replaced the first. */
function onSingleClick(id, action) {
  element(id).addEventListener("click", (event) => (event.detail > 1 ? event.preventDefault() : action()));
}

element("form").addEventListener("input", saveTyping);
element("form").addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
});
onSingleClick("stop", () => currentCall.abort());
onSingleClick("retry", sendDraft);
onSingleClick("another", () => {
  showTyping();
  element("subject").focus();
});
addEventListener("hashchange", () => location.reload());

try {
  start();
} catch (error) {
  setStatus("rejected", "This form cannot save drafts", "Allow this site to store data in your browser, then reload.");
  throw error;
}
