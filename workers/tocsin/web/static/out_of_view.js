// Counts the rows that are scrolled out of view, and how many of them have an unacknowledged alert.

// A row counts as in view if this much of its top is, which has the bed and the first alert.
const MIN_VISIBLE_HEIGHT_PX = 90;

const button = document.getElementById("out-of-view");
const warningBanner = document.getElementById("warnings");
let hiddenRows = [];

const isUnacknowledged = (row) => "unacknowledged" in row.dataset;

function isInView(row, viewTop, viewBottom) {
  const { top, height } = row.getBoundingClientRect();
  const container = row.closest("[data-live]").getBoundingClientRect();
  const bottom = top + Math.min(height, MIN_VISIBLE_HEIGHT_PX);
  return top + 1 >= Math.max(viewTop, container.top) && bottom - 1 <= Math.min(viewBottom, container.bottom);
}

function updateCount() {
  const viewTop = warningBanner.getBoundingClientRect().bottom;
  const findHiddenRows = (viewBottom) => [...document.querySelectorAll("[data-row]")].filter((row) => !isInView(row, viewTop, viewBottom));
  // Once the button is shown, it covers rows too.
  button.hidden = findHiddenRows(innerHeight).length === 0;
  hiddenRows = button.hidden ? [] : findHiddenRows(button.getBoundingClientRect().top);
  const unacknowledgedRows = hiddenRows.filter(isUnacknowledged);
  const rowName = button.dataset.rowName + (hiddenRows.length === 1 ? "" : "s");
  button.textContent = `${hiddenRows.length} ${rowName} out of view, ${unacknowledgedRows.length || "none"} unacknowledged`;
  button.classList.toggle("has-unacknowledged", unacknowledgedRows.length > 0);
  button.classList.toggle("has-critical", unacknowledgedRows.some((row) => row.dataset.unacknowledged));
}

button.addEventListener("click", () => (hiddenRows.find(isUnacknowledged) ?? hiddenRows[0]).scrollIntoView({ block: "center" }));
document.addEventListener("scroll", updateCount, { capture: true, passive: true });
document.addEventListener("tocsin:refresh", updateCount);
addEventListener("resize", updateCount);
new ResizeObserver(updateCount).observe(warningBanner);
