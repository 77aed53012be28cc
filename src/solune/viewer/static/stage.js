// The panes, with the zoom, pan and cursor that they share.
//
// Frame coordinates start at the frame's corner here, so pixel (x, y) covers x to x + 1 and y to y + 1.

const MAX_SCALE = 64; // screen pixels per frame pixel
const ZOOM_PER_WHEEL_PIXEL = 0.002;
const PIXELS_PER_WHEEL_LINE = 30;
const MIN_DRAG_DISTANCE = 5; // screen pixels; a press that moves less is a click
const CURSOR_MARGIN = 20; // screen pixels that panning keeps between the keyboard cursor and the pane's edge
const ARROW_LENGTH_AT_RADIUS = 40; // screen pixels, approximately
const MIN_STACKED_ASPECT_RATIO = 1.3; // panes of frames this wide are stacked vertically

class Stage {
  /** `onChange()` is called when the viewport or the cursor has moved, and `onMark(x, y)` with a marked pixel. */
  constructor(element, labels, onChange, onMark) {
    Object.assign(this, { element, onChange, onMark });
    this.pair = PAGE.pairs[0];
    this.hover = null; // the mouse's {pane, x, y}, in screen pixels from that pane's corner
    this.keyboardCursor = null; // {x, y} in frame pixels, while the keyboard controls the cursor
    this.pointers = new Map(); // the last position of each pressed pointer
    this.canvases = labels.map((label, pane) => this.addPane(label, pane, labels.length > 1));
    this.resetLayout();
    new ResizeObserver(onChange).observe(this.canvases[0]);
  }

  addPane(label, pane, hasCaption) {
    const canvas = createElement("canvas", {
      tabIndex: 0,
      role: "application",
      ariaLabel: `Image of ${label}. Arrow keys move the cursor, and Enter marks a point.`,
    });
    const caption = hasCaption ? [createElement("figcaption", { className: `pane-${pane}` }, label)] : [];
    this.element.append(createElement("figure", {}, canvas, ...caption));
    const getPosition = (event) => {
      const box = canvas.getBoundingClientRect();
      return { pane, x: event.clientX - box.left, y: event.clientY - box.top };
    };
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.handlePress(event.pointerId, getPosition(event));
    };
    canvas.onpointermove = (event) => this.handleMove(event.pointerId, getPosition(event));
    canvas.onpointerup = (event) => this.handleRelease(event.pointerId);
    canvas.onpointercancel = (event) => this.pointers.delete(event.pointerId);
    canvas.onpointerleave = () => {
      this.hover = null;
      this.onChange();
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      const distance = event.deltaY * (event.deltaMode ? PIXELS_PER_WHEEL_LINE : 1);
      this.zoomBy(Math.exp(-ZOOM_PER_WHEEL_PIXEL * distance), getPosition(event));
    };
    // A click must not focus the pane, or the arrow keys would stop stepping through the pairs.
    canvas.onmousedown = (event) => {
      event.preventDefault();
      document.activeElement.blur();
    };
    canvas.onfocus = () => this.moveKeyboardCursor(0, 0);
    canvas.onblur = (event) => {
      if (!this.canvases.includes(event.relatedTarget)) this.keyboardCursor = null;
      this.onChange();
    };
    return canvas;
  }

  /** Show `pair`. The viewport is kept unless the frame size changes. */
  setPair(pair) {
    const isResized = !isSameSize(pair, this.pair);
    this.pair = pair;
    if (!isResized) return;
    this.resetLayout();
    this.keyboardCursor &&= { ...this.center };
  }

  resetLayout() {
    const aspectRatio = this.pair.width / this.pair.height;
    const isStacked = aspectRatio >= MIN_STACKED_ASPECT_RATIO;
    const paneCount = this.canvases.length;
    this.element.classList.toggle("stacked", isStacked);
    this.element.style.setProperty("--stage-aspect-ratio", aspectRatio * (isStacked ? 1 / paneCount : paneCount));
    this.zoom = 1; // relative to the scale at which the whole frame fits
    this.center = { x: this.pair.width / 2, y: this.pair.height / 2 };
  }

  /** A pane's size, its screen pixels per frame pixel, and the screen position of the frame's corner. */
  get viewport() {
    const { width, height } = this.canvases[0].getBoundingClientRect();
    const scale = this.zoom * Math.min(width / this.pair.width, height / this.pair.height);
    // An axis that fits is centered, and one that does not is clamped so that it leaves no gap.
    const getOffset = (paneSize, frameSize, center) => {
      const slack = paneSize - frameSize * scale;
      return slack >= 0 ? slack / 2 : clamp(paneSize / 2 - center * scale, slack, 0);
    };
    const left = getOffset(width, this.pair.width, this.center.x);
    const top = getOffset(height, this.pair.height, this.center.y);
    return { width, height, scale, left, top };
  }

  get paneCenter() {
    return { x: this.viewport.width / 2, y: this.viewport.height / 2 };
  }

  /** The cell under the mouse or else under the keyboard cursor, or null. */
  get cursorCell() {
    const position = this.hover ? this.toFramePosition(this.hover) : this.keyboardCursor;
    return position && getCell(this.pair, position.x, position.y);
  }

  toFramePosition(screenPosition) {
    const { scale, left, top } = this.viewport;
    return { x: (screenPosition.x - left) / scale, y: (screenPosition.y - top) / scale };
  }

  /** Multiply the zoom by `factor`, around the screen position `pivot`. */
  zoomBy(factor, pivot = this.paneCenter) {
    const anchor = this.toFramePosition(pivot);
    const fitScale = this.viewport.scale / this.zoom;
    this.zoom = Math.max(1, Math.min(this.zoom * factor, MAX_SCALE / fitScale));
    const { width, height, scale } = this.viewport;
    this.center = { x: anchor.x + (width / 2 - pivot.x) / scale, y: anchor.y + (height / 2 - pivot.y) / scale };
    if (this.keyboardCursor && !this.hover) this.center = { ...this.keyboardCursor };
    this.onChange();
  }

  /** Move the frame by (dx, dy) screen pixels. */
  panBy(dx, dy) {
    this.center = this.toFramePosition({ x: this.paneCenter.x - dx, y: this.paneCenter.y - dy });
    this.onChange();
  }

  /** Move the keyboard cursor by (dx, dy) cells from the current cursor or the pane's center, and pan it into view. */
  moveKeyboardCursor(dx, dy) {
    const { pair } = this;
    const start = this.cursorCell ?? this.toFramePosition(this.paneCenter);
    const x = clamp(start.x + dx * pair.spacing, 0, pair.width - 1);
    const y = clamp(start.y + dy * pair.spacing, 0, pair.height - 1);
    this.keyboardCursor = { x, y };
    this.hover = null;

    const { width, height, scale, left, top } = this.viewport;
    const getCorrection = (position, size) => clamp(position, CURSOR_MARGIN, size - CURSOR_MARGIN) - position;
    this.panBy(getCorrection(left + (x + 0.5) * scale, width), getCorrection(top + (y + 0.5) * scale, height));
  }

  markCursorCell() {
    const cell = this.cursorCell;
    if (cell) this.onMark(cell.x, cell.y);
  }

  handlePress(pointerId, position) {
    this.pointers.set(pointerId, position);
    this.isDragging = this.pointers.size > 1;
    this.hover = position;
  }

  /** One pressed pointer pans, and two zoom. */
  handleMove(pointerId, position) {
    this.hover = position;
    const previous = this.pointers.get(pointerId);
    if (previous && (this.isDragging ||= getDistance(previous, position) >= MIN_DRAG_DISTANCE)) {
      const other = [...this.pointers.values()].find((pointer) => pointer !== previous);
      this.pointers.set(pointerId, position);
      if (other) this.zoomBy(getDistance(other, position) / getDistance(other, previous) || 1, other);
      else this.panBy(position.x - previous.x, position.y - previous.y);
    }
    this.onChange();
  }

  handleRelease(pointerId) {
    if (this.pointers.delete(pointerId) && !this.isDragging) this.markCursorCell();
  }

  /** Return the magnification of arrows for this color `radius`, rounded to one significant digit. */
  getArrowGain(radius) {
    return Number((ARROW_LENGTH_AT_RADIUS / (radius * this.viewport.scale)).toPrecision(1));
  }

  /** Draw `image` in `pane`. `arrows` is null or `{flow, gain}`, and each of `markers` is `{x, y, label, isDimmed}`. */
  drawPane(pane, image, arrows, markers) {
    const { pair, viewport, cursorCell } = this;
    const canvas = this.canvases[pane];
    canvas.width = Math.round(viewport.width * devicePixelRatio);
    canvas.height = Math.round(viewport.height * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(canvas.width / viewport.width, canvas.height / viewport.height);
    context.translate(viewport.left, viewport.top);
    context.rect(0, 0, pair.width * viewport.scale, pair.height * viewport.scale);
    context.clip(); // the last cells may extend beyond the frame

    const cellSize = pair.spacing * viewport.scale;
    context.imageSmoothingEnabled = cellSize < 2; // nearest neighbor once single pixels are visible
    context.imageSmoothingQuality = cellSize < 1 ? "high" : "low";
    context.drawImage(image, 0, 0, pair.columns * cellSize, pair.rows * cellSize);
    if (arrows) drawArrows(context, pair, viewport, arrows);
    // The pane under the mouse already shows the system cursor.
    if (cursorCell && this.hover?.pane !== pane) drawCrosshair(context, viewport.scale, cursorCell);
    for (const marker of markers) drawMarker(context, viewport.scale, marker);
  }
}

function getDistance(first, second) {
  return Math.hypot(first.x - second.x, first.y - second.y);
}
