// Chooses the number of columns that makes the wall's tiles largest.

const TILE_ASPECT_RATIO = 1.6;
const MIN_TILE_WIDTH_PX = 136;

const grid = document.getElementById("tiles");

function fitTiles() {
  const { clientWidth, clientHeight, childElementCount } = grid;
  const computeSize = (count) => Math.min(clientWidth / count / TILE_ASPECT_RATIO, clientHeight / Math.ceil(childElementCount / count));
  const counts = Array.from({ length: Math.max(1, clientWidth / MIN_TILE_WIDTH_PX) }, (_, index) => index + 1);
  grid.style.setProperty("--column-count", counts.reduce((best, count) => (computeSize(count) > computeSize(best) ? count : best)));
}

fitTiles();
new ResizeObserver(fitTiles).observe(grid);
document.addEventListener("tocsin:refresh", fitTiles);
