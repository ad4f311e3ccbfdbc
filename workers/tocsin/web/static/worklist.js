// Keeps the open study current, and handles the worklist's keyboard shortcuts.
import { initializeViewer } from "./heat_map.js";
import { ImageDisplay } from "./image_display.js";

const POLL_INTERVAL_MS = 2_000;
const POLL_TIMEOUT_MS = 8_000;
const MAX_FAILED_POLLS = 2;
const CHANGE_GUARD_MS = 1_500;
const ZOOM_STEP = 1.25;
const ELEMENT_IDS_BY_KEY = { j: "next-study", k: "previous-study", m: "mark-read", u: "undo" };
const CHANGED_TEXT = "This study's images have changed since you opened it.";

const panel = document.getElementById("open-study");
const content = document.getElementById("study-content");
const updateNotice = document.getElementById("study-update");
const display = panel && new ImageDisplay(panel);
const htmlByElement = new WeakMap();
const getFingerprint = () => document.getElementById("study-heading").dataset.fingerprint;

function initializeElement(element) {
  htmlByElement.set(element, element.outerHTML);
  if (element.querySelector("canvas")) initializeViewer(element);
}

// An unchanged element stays in the document, and so keeps its heat map, typed phrase and focus.
function updateContent(html) {
  const newElements = [...new DOMParser().parseFromString(html, "text/html").body.children];
  const previousFingerprint = getFingerprint();
  const focusedId = content.contains(document.activeElement) && document.activeElement.id;
  const newHtmls = new Set(newElements.map((element) => element.outerHTML));
  for (const element of [...content.children]) if (!newHtmls.has(htmlByElement.get(element))) element.remove();
  newElements.forEach((element, index) => {
    const current = content.children[index];
    if (current && htmlByElement.get(current) === element.outerHTML) return;
    content.insertBefore(element, current ?? null);
    initializeElement(element);
  });
  while (content.children.length > newElements.length) content.lastElementChild.remove();
  display.update();
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  if (getFingerprint() === previousFingerprint) return false;
  // A click that was meant for the previous images must not mark the new ones as read.
  const readButton = document.getElementById("mark-read");
  if (readButton) {
    readButton.disabled = true;
    setTimeout(() => (readButton.disabled = false), CHANGE_GUARD_MS);
  }
  return true;
}

async function pollStudy() {
  const url = `/worklist/study?${new URLSearchParams({ uid: panel.dataset.uid })}`;
  let failureCount = 0;
  let hasChanged = false;
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    try {
      const response = await fetch(url, { headers: { "X-Tocsin-Refresh": "1" }, signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
      if (response.status === 404) return content.replaceChildren("This study is no longer stored.");
      if (response.ok) hasChanged = updateContent(await response.text()) || hasChanged;
      failureCount = response.ok ? 0 : failureCount + 1;
    } catch {
      failureCount += 1;
    }
    const text = failureCount >= MAX_FAILED_POLLS ? "This study cannot be refreshed, and may be out of date." : hasChanged ? CHANGED_TEXT : "";
    if (updateNotice.textContent !== text) updateNotice.textContent = text;
  }
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=range], [type=checkbox]), select, textarea");
  if (isTyping || event.ctrlKey || event.altKey || event.metaKey) return;
  if (event.key === "+" || event.key === "=") display?.zoomBy(ZOOM_STEP);
  else if (event.key === "-") display?.zoomBy(1 / ZOOM_STEP);
  else if (event.key === "0") display?.reset();
  // A held key would mark one study after another.
  else if (!event.repeat) document.getElementById(ELEMENT_IDS_BY_KEY[event.key.toLowerCase()])?.click();
});

if (panel) {
  // Refreshes and reloads use the URL, so it must name the open study even if that was the default.
  const url = new URL(location);
  url.searchParams.set("study", panel.dataset.uid);
  url.searchParams.delete("marked");
  history.replaceState(null, "", url);
  const list = document.getElementById("studies");
  list.scrollTop = (list.querySelector("tr[aria-current]")?.offsetTop ?? 0) - list.clientHeight / 2;
  for (const element of content.children) initializeElement(element);
  pollStudy();
}
