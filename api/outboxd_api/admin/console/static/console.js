// Keeps a page up to date. Every link and form works without it.

// A page that Back restores must show the filter that its rows were found by.
addEventListener("pageshow", (event) => {
  if (event.persisted) document.querySelectorAll("form:not([method])").forEach((form) => form.reset());
});

const TIMEOUT_MS = 15_000;
const main = document.querySelector("main");
const notice = document.querySelector("#stale");

function refreshLater() {
  if (main.dataset.refresh) setTimeout(refresh, main.dataset.refresh * 1000);
}

async function refresh() {
  try {
    if (!document.hidden) await replaceMain();
    notice.hidden = true;
  } catch {
    notice.hidden = false;
  }
  refreshLater();
}

// Only <main> is replaced, so the search box keeps its text. A failure, or the sign-in page, replaces nothing.
async function replaceMain() {
  const response = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  const selection = getSelection();
  if (!selection.isCollapsed && main.contains(selection.anchorNode)) return; // Someone is copying a command.
  const focused = main.contains(document.activeElement) && document.activeElement.href;
  main.dataset.refresh = fresh.dataset.refresh;
  main.replaceChildren(...fresh.childNodes);
  [...main.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

refreshLater();
