// Zoom, pan, window and level. One state applies to every image of the open study, so that the prior stays aligned.

// `window` and `level` are fractions of the gray scale. `x` and `y` are fractions of the frame.
const DEFAULTS = { zoom: 1, window: 1, level: 0.5, x: 0, y: 0 };
const RANGES = { zoom: [1, 8], window: [0.05, 2], level: [0.01, 0.99] };
const PAN_STEP = 0.1;
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

// Maps a gray value v to (v - level) / window + 0.5. CSS clips after each function, so brightness must not exceed 1.
function buildFilter(width, level) {
  if (level < 0.5) return `invert(1) ${buildFilter(width, 1 - level)} invert(1)`;
  return `brightness(${0.5 / level}) contrast(${(2 * level) / width})`;
}

export class ImageDisplay {
  #state = { ...DEFAULTS };
  #panel;

  constructor(panel) {
    this.#panel = panel;
    const listenOnFrames = (type, handle) =>
      panel.addEventListener(type, (event) => {
        const frame = event.target.closest(".image-frame");
        if (frame) handle.call(this, event, frame);
      }, { passive: false });
    listenOnFrames("wheel", this.#handleWheel);
    listenOnFrames("dblclick", (event, frame) => this.#zoomAtPointer(this.#state.zoom > 1 ? 0 : 2.5, event, frame));
    listenOnFrames("pointerdown", this.#startDrag);
    listenOnFrames("keydown", this.#handleArrowKey);
    panel.addEventListener("input", ({ target }) => {
      if (target.name === "zoom") this.zoomBy(target.valueAsNumber / this.#state.zoom);
      else if (target.name in RANGES) this.update({ [target.name]: target.valueAsNumber });
    });
    panel.addEventListener("click", ({ target }) => target.id === "reset-display" && this.reset());
  }

  update(changes = {}) {
    const state = Object.assign(this.#state, changes);
    for (const [name, range] of Object.entries(RANGES)) {
      state[name] = clamp(state[name], ...range);
      const slider = this.#panel.querySelector(`[name="${name}"]`);
      if (slider) slider.value = state[name];
    }
    const maxOffset = (state.zoom - 1) / 2;
    for (const axis of ["x", "y"]) state[axis] = clamp(state[axis], -maxOffset, maxOffset);
    this.#panel.style.setProperty("--image-transform", `translate(${100 * state.x}%, ${100 * state.y}%) scale(${state.zoom})`);
    this.#panel.style.setProperty("--image-filter", buildFilter(state.window, state.level));
    this.#panel.classList.toggle("is-zoomed", state.zoom > 1);
  }

  reset() {
    this.update(DEFAULTS);
  }

  // The point at (anchorX, anchorY) from the frame's center stays where it is.
  zoomBy(factor, anchorX = 0, anchorY = 0) {
    const { x, y, zoom } = this.#state;
    const ratio = clamp(zoom * factor, ...RANGES.zoom) / zoom;
    this.update({ zoom: zoom * ratio, x: anchorX + (x - anchorX) * ratio, y: anchorY + (y - anchorY) * ratio });
  }

  #zoomAtPointer(factor, event, frame) {
    const { left, top, width, height } = frame.getBoundingClientRect();
    this.zoomBy(factor, (event.clientX - left) / width - 0.5, (event.clientY - top) / height - 0.5);
  }

  // A pinch on a trackpad also has ctrlKey. A plain wheel still scrolls the page.
  #handleWheel(event, frame) {
    if (!event.ctrlKey) return;
    event.preventDefault();
    this.#zoomAtPointer(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event, frame);
  }

  #handleArrowKey(event) {
    const direction = PAN_DIRECTIONS[event.key];
    if (!direction || this.#state.zoom === 1) return;
    event.preventDefault();
    this.update({ x: this.#state.x + PAN_STEP * direction[0], y: this.#state.y + PAN_STEP * direction[1] });
  }

  #startDrag(startEvent, frame) {
    if (startEvent.button !== 0) return;
    const start = { ...this.#state };
    frame.setPointerCapture(startEvent.pointerId);
    frame.onlostpointercapture = () => (frame.onpointermove = null);
    frame.onpointermove = (event) => {
      const dx = (event.clientX - startEvent.clientX) / frame.clientWidth;
      const dy = (event.clientY - startEvent.clientY) / frame.clientHeight;
      this.update(startEvent.shiftKey ? { window: start.window + 2 * dx, level: start.level + dy } : { x: start.x + dx, y: start.y + dy });
    };
  }
}
