// Draws the heat map of a finding or a typed phrase over its chest X-ray.

const CANVAS_SIZE_PX = 640;

// Clears the canvas if heatMap is null.
function drawHeatMap(canvas, heatMap) {
  const scale = heatMap ? CANVAS_SIZE_PX / Math.max(heatMap.width, heatMap.height) : 0;
  Object.assign(canvas, { width: (heatMap?.width ?? 0) * scale, height: (heatMap?.height ?? 0) * scale });
  if (!heatMap) return;
  const gridCanvas = new OffscreenCanvas(heatMap.grid[0].length, heatMap.grid.length);
  const pixels = heatMap.grid.flat().flatMap((level) => [255, Math.max(0, level - 55) * 4.5, 40, Math.max(0, level - 45) * 2.2]);
  gridCanvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), gridCanvas.width), 0, 0);
  const context = canvas.getContext("2d");
  const [left, top, right, bottom] = heatMap.region.map((edge) => edge * scale);
  context.imageSmoothingQuality = "high";
  context.drawImage(gridCanvas, left, top, right - left, bottom - top);
  context.arc(...heatMap.peak.map((coordinate) => coordinate * scale), 18, 0, 2 * Math.PI);
  for (const [strokeStyle, lineWidth] of [["#000", 5], ["#fff", 2.5]]) Object.assign(context, { strokeStyle, lineWidth }).stroke();
}

export function initializeViewer(viewer) {
  const [canvas, output, form] = ["canvas", "output", "form"].map((name) => viewer.querySelector(name));
  const buttons = viewer.querySelectorAll("[data-phrase]");
  let latestRequestId = 0;

  async function showPhrase(phrase, pressedButton) {
    const requestId = ++latestRequestId;
    for (const button of buttons) button.setAttribute("aria-pressed", button === pressedButton);
    let result = { score: pressedButton?.dataset.score, heat_map: JSON.parse(pressedButton?.dataset.heatMap ?? "null") };
    drawHeatMap(canvas, result.heat_map);
    if (phrase && !result.heat_map) {
      output.textContent = "Looking…";
      const url = `/api/ground?${new URLSearchParams({ uid: viewer.dataset.uid, phrase })}`;
      result = await fetch(url).then((response) => response.json(), () => ({ detail: "Tocsin cannot be reached." }));
    }
    if (requestId !== latestRequestId) return;
    const name = pressedButton ? phrase.replaceAll("_", " ") : phrase;
    drawHeatMap(canvas, result.heat_map);
    if (result.is_unfamiliar) output.textContent = `“${name}” has no score: ${result.reason}. Nearest known findings: ${result.nearest.join(", ") || "none"}.`;
    else if (result.heat_map) output.textContent = `“${name}” scores ${(100 * result.score).toFixed(1)}%. The ring is its likeliest location, present or not.`;
    else output.textContent = !phrase ? "" : typeof result.detail === "string" ? result.detail : "Type some words.";
  }

  for (const button of buttons) button.addEventListener("click", () => showPhrase(button.dataset.phrase, button));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    showPhrase(form.phrase.value);
  });
  // Enabled only now: before the submit handler exists, Enter would navigate away from the study.
  form.phrase.disabled = false;
  viewer.querySelector("[data-heat-map]")?.click();
}
