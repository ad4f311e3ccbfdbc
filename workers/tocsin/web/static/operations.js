// The dialog that reprocesses one sender's stored messages, and reports the result.

const HOUR_MS = 3_600_000;
const SKIP_TEXTS = {
  unreadable: "unreadable with the current settings",
  patient_changed: "that the current settings assign to another patient",
  not_stored: "that the database rejected",
};

const dialog = document.getElementById("reprocess-dialog");
const form = dialog.querySelector("form");
const result = document.getElementById("reprocess-result");
let selection;

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function formatReport(report) {
  const droppedCount = Object.values(report.values_still_dropped).reduce((sum, count) => sum + count, 0);
  return [
    `${report.dry_run ? "Would recover" : "Recovered"} ${formatCount(report.values_added, "value")} from ${formatCount(report.messages_read, "message")}.`,
    !report.dry_run && report.values_added && "They alert if their condition still holds.",
    droppedCount && `Still dropped: ${formatCount(droppedCount, "value")}. Correct the settings, and reprocess again.`,
    ...Object.entries(report.messages_skipped).map(([reason, count]) => `Skipped: ${formatCount(count, "message")} ${SKIP_TEXTS[reason]}.`),
    report.messages_purged && `Retention has removed ${formatCount(report.messages_purged, "message")} of that period.`,
  ].filter(Boolean).join("\n");
}

async function reprocessMessages(isDryRun) {
  // Dropped values are counted by the hour, so the period starts on one.
  const hours = Number(form.elements.hours.value);
  const since = hours ? new Date((Math.floor(Date.now() / HOUR_MS) - hours) * HOUR_MS).toISOString() : selection.since;
  const body = JSON.stringify({ sender: selection.reprocess, since, dry_run: isDryRun });
  try {
    const response = await fetch("/api/reprocess", { method: "POST", headers: { "Content-Type": "application/json", "X-Tocsin": "1" }, body });
    const report = await response.json();
    return response.ok ? formatReport(report) : `Not done: ${report.detail[0].msg ?? report.detail}`;
  } catch {
    return "No answer came. The run may still be in progress, and is safe to repeat.";
  }
}

document.addEventListener("click", ({ target }) => {
  if (!target.dataset.reprocess) return;
  if (form.ariaBusy !== "true") {
    selection = { ...target.dataset };
    document.getElementById("reprocess-sender").textContent = selection.reprocess;
    result.textContent = "";
  }
  dialog.showModal();
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  result.textContent = "Reading the stored messages…";
  result.textContent = await reprocessMessages(event.submitter.value === "preview");
  form.ariaBusy = "false";
});
