// The support form: its states, and what each button does.

import { Outbox } from "./outboxd.js";
import { cleanMessage, findMistake } from "./support-limits.js";
import { isRefused, readLink } from "./support-link.js";
import { drawList } from "./support-list.js";
import { Typing } from "./support-typing.js";
import * as words from "./support-words.js";

const BUTTONS = {
  writing: ["send"],
  sending: ["stop"],
  confirmed: ["another"],
  elsewhere: ["another"],
  mistake: ["send"], // Its notice follows the typing, and goes once the mistake does.
  rejected: ["send"],
  unconfirmed: ["retry", "another"],
};

const SHOWN_ENTRY = "outboxd:shown"; // In sessionStorage, so that a reload shows this tab's message and no other's.

const element = (id) => document.getElementById(id);
const fields = [element("subject"), element("text")];
const shownState = () => element("notice").dataset.state;

let link;
let outbox;
let typing;
let shownKey = null; // The key of the draft shown in the form, or null while the user is writing.
let currentCall = null; // The AbortController of the call in progress.
let waitTimer;

async function start() {
  link = readLink();
  if (!link) {
    return setStatus("rejected", "This link is incomplete", `${words.GET_NEW_LINK} If you copied it, copy all of it.`);
  }
  outbox = new Outbox(link);
  typing = new Typing(link.user);
  await typing.resume();
  element("form").hidden = false;

  const pending = outbox.pending();
  const draft = pending.find(({ key }) => key === sessionStorage.getItem(SHOWN_ENTRY)) ?? pending.at(-1);
  if (draft && !typing.message) showDraft(draft);
  else showTyping();
  addEventListener("storage", ({ oldValue, newValue }) => {
    if (!oldValue || !newValue) listOthers(); // Another tab added or removed a draft.
  });

  if ((await isRefused(link.token)) && shownState() === "writing") {
    show("rejected", "This link does not work", words.LINK_ENDED + keepYourText());
  }
}

/** Without a lasting user, a new link will not find this one's drafts. */
function keepYourText() {
  if (!typing.message) return "";
  return link.lasting ? " Your text will be there." : " Copy your text first.";
}

function formValues() {
  return { subject: element("subject").value, text: element("text").value };
}

function saveTyping() {
  const saved = typing.save(fields.some((field) => field.value) ? formValues() : null);
  if (!saved) show("mistake", "Draft not saved", "This browser has no room for it. Copy your text before you leave.");
  else if (shownState() === "mistake" && !showMistake()) show("writing");
}

/** Say what must change before the message can be sent. Return that field's name, or nothing if all is well. */
function showMistake() {
  const mistake = findMistake(cleanMessage(formValues()));
  if (!mistake) return undefined;
  show("mistake", "Not sent", mistake.advice);
  element(mistake.field).setAttribute("aria-invalid", "true");
  return mistake.field;
}

function fill(message) {
  for (const field of fields) field.value = message[field.name] ?? "";
}

function showTyping() {
  shownKey = null;
  fill(typing.message ?? {});
  show("writing");
}

function showDraft({ key, message }) {
  shownKey = key;
  fill(message);
  show("unconfirmed", "Not confirmed yet", words.MAYBE_SENT);
}

function submit() {
  if (shownKey) return; // Enter in a read-only field still submits the form.
  const wrongField = showMistake();
  if (wrongField) return focusNotice(wrongField);
  try {
    shownKey = outbox.save(cleanMessage(formValues()));
  } catch {
    show("rejected", "Not sent", words.NO_ROOM);
    return focusNotice();
  }
  typing.save(null);
  sendDraft();
}

async function sendDraft() {
  if (!outbox.pending().some(({ key }) => key === shownKey)) {
    show("elsewhere", "Handled in another tab", "This message was confirmed, refused or discarded there.");
    return focusNotice();
  }
  currentCall = new AbortController();
  show("sending", "Sending…", "Waiting for confirmation.");
  focusNotice();
  let allowedAt = 0;
  const onProblem = ({ status, retryAfterMs = 0 }) => {
    allowedAt = Date.now() + retryAfterMs;
    setStatus("sending", "Sending…", status === 429 ? words.waitingText(retryAfterMs) : "Waiting for confirmation.");
  };
  const result = await outbox.retry(shownKey, { signal: currentCall.signal, onProblem });
  currentCall = null;
  showResult(result, allowedAt - Date.now());
  focusNotice();
}

function showResult(result, wait) {
  if (result.state === "confirmed" || result.messageId) {
    // An expired key counts as confirmed: it is random and only ever had this body, so its message is this one.
    outbox.discard(result.key);
    show("confirmed", "We have your message", `Your reference is ${result.receipt?.id ?? result.messageId}.`);
  } else if (result.state === "rejected") {
    shownKey = null;
    typing.replace(formValues());
    const aboutText = result.problem.status === 401 ? keepYourText() : "";
    show("rejected", "Not sent", words.refusalText(result.problem, wait) + aboutText);
    if (wait > 0) waitTimer = setTimeout(() => show("mistake", "Not sent", words.WAIT_IS_OVER), wait);
  } else {
    show("unconfirmed", "Not confirmed yet", words.unconfirmedText(result, wait));
  }
}

function setStatus(state, headline, advice) {
  element("notice").dataset.state = element("status").dataset.state = state;
  element("headline").textContent = headline;
  element("advice").textContent = advice;
}

function show(state, headline = "", advice = "") {
  clearTimeout(waitTimer);
  setStatus(state, headline, advice);
  sessionStorage.setItem(SHOWN_ENTRY, shownKey ?? "");
  for (const field of fields) {
    field.readOnly = shownKey !== null;
    field.removeAttribute("aria-invalid");
  }
  for (const button of document.querySelectorAll("button[id]")) button.hidden = !BUTTONS[state].includes(button.id);
  listOthers();
}

/** Bring the notice and its button on screen. On a phone, Send is far below them. */
function focusNotice(focused = "status") {
  element(focused).focus({ preventScroll: true });
  element("notice").scrollIntoView({ block: "nearest" });
}

async function listOthers() {
  const unsent = await typing.others();
  const unconfirmed = outbox.pending().filter(({ key }) => key !== shownKey);
  drawList(element("earlier"), currentCall ? [] : unconfirmed, {
    open(draft) {
      showDraft(draft);
      focusNotice();
    },
    discard: ({ key }) => outbox.discard(key),
  });
  drawList(element("unsent"), currentCall ? [] : unsent, {
    open({ entry }) {
      typing.take(entry);
      showTyping();
      element("text").focus();
    },
    discard: ({ entry }) => typing.discard(entry),
  });
}

/** Ignore the second click of a double click. It lands on whichever button has taken the first one's place. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreSecondClick, { capture: true });
addEventListener("hashchange", () => location.reload());
element("form").addEventListener("input", saveTyping);
element("form").addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
});
element("stop").addEventListener("click", () => currentCall.abort());
element("retry").addEventListener("click", sendDraft);
element("another").addEventListener("click", () => {
  showTyping();
  element("subject").focus();
});

start().catch((error) => {
  setStatus("rejected", "This form cannot save drafts", "Allow this site to store data in your browser, then reload.");
  throw error;
});
