// Draws a list of drafts, each with Open and Discard.

export function drawList(section, drafts, { open, discard }) {
  section.hidden = drafts.length === 0;
  section.querySelector("ul").replaceChildren(...drafts.map((draft) => drawItem(draft, open, discard)));
}

function drawItem(draft, open, discard) {
  const item = document.getElementById("draft-item").content.firstElementChild.cloneNode(true);
  const { message, createdAt } = draft;
  const time = createdAt ? new Date(createdAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : "";
  item.querySelector("strong").textContent = message.subject || message.text?.trim().slice(0, 200) || "No text";
  item.querySelector("time").textContent = time;
  item.querySelector("[data-action=open]").addEventListener("click", () => open(draft));
  item.querySelector("[data-action=discard]").addEventListener("click", () => {
    discard(draft);
    leaveGap(item);
  });
  return item;
}

/** Keep a discarded item's space. Otherwise the next Discard would move under the pointer, and get a second tap. */
function leaveGap(item) {
  const gap = document.getElementById("draft-gap").content.firstElementChild.cloneNode(true);
  gap.style.height = `${item.offsetHeight}px`;
  item.replaceWith(gap);
  gap.firstElementChild.focus({ preventScroll: true });
}
