// Refreshes the page's live regions, shows the connection state, and posts the buttons' commands.

const REFRESH_INTERVAL_MS = 10_000;
const REFRESH_TIMEOUT_MS = 8_000;
const CONNECTION_TIMEOUT_MS = 4_000;
const REORDER_GUARD_MS = 600;
const TOAST_DURATION_MS = 6_000;

const warningBanner = document.getElementById("warnings");
const connectionStatus = document.getElementById("connection-status");
const toast = document.getElementById("toast");
const hasLiveRegions = document.querySelector("[data-live]") !== null;
const htmlByRegionId = new Map();
let lastEventAt = Date.now();
let lastRefreshAt = Date.now();
let lastReorderAt = 0;
let isRefreshing = false;
let alertsFingerprint, eventSource, toastTimer;

function showToast(text) {
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_DURATION_MS);
}

function showWarnings(texts, isDisconnected) {
  document.body.classList.toggle("disconnected", isDisconnected);
  connectionStatus.textContent = isDisconnected ? "✕ Not live" : "● Live";
  const lines = texts.map((text) => Object.assign(document.createElement("p"), { textContent: `⚠ ${text}` }));
  if (warningBanner.textContent !== lines.map((line) => line.textContent).join("")) warningBanner.replaceChildren(...lines);
}

const getRowOrder = (region) => [...region.querySelectorAll("[data-row]")].map((row) => row.dataset.row).join();

// Preserves the keyboard focus, the scroll positions and the open state of <details> elements.
function updateRegion(region, newRegion) {
  if (htmlByRegionId.get(region.id) === newRegion.innerHTML) return;
  htmlByRegionId.set(region.id, newRegion.innerHTML);
  if (getRowOrder(region) !== getRowOrder(newRegion)) lastReorderAt = Date.now();
  const focusedId = region.contains(document.activeElement) && document.activeElement.id;
  for (const details of region.querySelectorAll("details[id]")) {
    newRegion.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
  }
  const scrollPositions = [...region.querySelectorAll(".table-scroll")].map(({ scrollLeft, scrollTop }) => ({ scrollLeft, scrollTop }));
  region.replaceChildren(...newRegion.childNodes);
  region.querySelectorAll(".table-scroll").forEach((container, index) => Object.assign(container, scrollPositions[index]));
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

// Resolves to true if the regions were refreshed.
async function refreshRegions() {
  const regions = document.querySelectorAll("[data-live]");
  if (isRefreshing) return false;
  isRefreshing = true;
  try {
    const extraQuery = document.querySelector("[data-refresh-query]")?.dataset.refreshQuery;
    const url = `${location.pathname}?${[location.search.slice(1), extraQuery].filter(Boolean).join("&")}`;
    const response = await fetch(url, { headers: { "X-Tocsin-Refresh": "1" }, signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
    if (response.status === 401) location.reload();
    if (!response.ok) return false;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const region of regions) updateRegion(region, page.getElementById(region.id));
    lastRefreshAt = Date.now();
    document.dispatchEvent(new Event("tocsin:refresh"));
    return true;
  } catch {
    return false;
  } finally {
    isRefreshing = false;
  }
}

function openEventStream() {
  eventSource = new EventSource("/events");
  eventSource.onmessage = async (message) => {
    const status = JSON.parse(message.data);
    lastEventAt = Date.now();
    const isStale = hasLiveRegions && lastEventAt - lastRefreshAt > 3 * REFRESH_INTERVAL_MS;
    showWarnings(isStale ? [...status.warnings, "This page cannot be refreshed."] : status.warnings, isStale);
    const isRefreshDue = status.stamp !== alertsFingerprint || lastEventAt - lastRefreshAt > REFRESH_INTERVAL_MS;
    if (hasLiveRegions && isRefreshDue && (await refreshRegions())) alertsFingerprint = status.stamp;
  };
}

const isStreamClosed = () => eventSource.readyState === EventSource.CLOSED;

setInterval(() => {
  if (Date.now() - lastEventAt < CONNECTION_TIMEOUT_MS) return;
  showWarnings([`Connection lost at ${new Date(lastEventAt).toLocaleTimeString()}. Nothing on this page is current.`], true);
  // EventSource does not reconnect after an HTTP error, such as the 401 of an expired session.
  if (isStreamClosed()) refreshRegions().then(() => isStreamClosed() && openEventStream());
}, 1000);
openEventStream();

// Resolves to true if the command was accepted. `button` may also be a form, whose values are `fields`.
async function postCommand(button, fields = {}) {
  const { prompt: commentPrompt, confirm: confirmPrompt, successMessage, redirect } = button.dataset;
  const body = { ...JSON.parse(button.dataset.body), ...fields };
  if (confirmPrompt && !confirm(confirmPrompt)) return;
  if (commentPrompt && (body.comment = prompt(commentPrompt)) === null) return;
  const headers = { "Content-Type": "application/json", "X-Tocsin": "1" };
  const response = await fetch(button.dataset.post ?? button.dataset.submit, { method: "POST", headers, body: JSON.stringify(body) });
  const result = response.status === 204 ? {} : await response.json();
  if (response.ok && redirect) return location.assign(redirect);
  if (!response.ok) showToast(`Not done: ${typeof result.detail === "string" ? result.detail : result.detail[0].msg}`);
  else if (response.status === 202) showToast("Recorded. It will show once Tocsin has caught up.");
  else showToast(successMessage ?? [result.outcome, result.reason].filter(Boolean).join(": "));
  await refreshRegions();
  return response.ok;
}

const showUnreachable = () => showToast("Not done: Tocsin cannot be reached.");

document.addEventListener("submit", ({ target: form }) => {
  if (!form.dataset.submit) return;
  postCommand(form, Object.fromEntries(new FormData(form))).then((isAccepted) => isAccepted && form.reset(), showUnreachable);
});

document.addEventListener("click", (event) => {
  if (event.target.dataset.openDialog) return document.getElementById(event.target.dataset.openDialog).showModal();
  if ("closeDialog" in event.target.dataset) return event.target.closest("dialog").close();
  if ("print" in event.target.dataset) return print();
  const button = event.target.closest("[data-post]");
  if (!button) return;
  // Reject a pointer click within REORDER_GUARD_MS of a reorder: the row under the pointer may be another patient's.
  if (event.detail && button.closest("[data-row]") && Date.now() - lastReorderAt < REORDER_GUARD_MS) {
    return showToast("The list has just moved. Check the patient, and press again.");
  }
  postCommand(button).catch(showUnreachable);
});
