// The page's state and the actions that change it. Every change goes through `update`, and `render` displays it.

const PLAYBACK_RATE = clamp(PAGE.rate / PAGE.interval, 4, 30); // pairs per second

const state = {
  index: 0, // in PAGE.pairs
  layer: "blend",
  hasArrows: false,
  radius: PAGE.radius,
  isPlaying: false,
  points: loadPoints(),
  selectedPoint: null,
};
const undoStack = []; // earlier values of `state.points`
const speedSamples = new WeakMap(); // for each point, the result of `readSpeeds`, or null while that is pending
let rendered = {}; // the state that is on the screen
let isRendering = false;
let isDirty = false;
let playbackTimer;

const stage = new Stage(getElement("stage"), PAGE.labels, () => update(), addPoint);
const layerButtons = [...getElement("layers").children];

/** Apply `changes` to the state. Changes that arrive during a render are coalesced into the next one. */
async function update(changes = {}) {
  Object.assign(state, changes);
  isDirty = true;
  if (isRendering) return;
  isRendering = true;
  document.body.ariaBusy = true;
  while (isDirty) {
    isDirty = false;
    await render({ ...state }).catch(showError);
  }
  isRendering = false;
  document.body.ariaBusy = false;
}

/** Display a `snapshot` of the state. All data is decoded first, so that numbers and images are of the same pair. */
async function render(snapshot) {
  const startTime = performance.now();
  const { index, radius, points, hasArrows, isPlaying } = snapshot;
  const pair = PAGE.pairs[index];
  const layer = isLayerAvailable(pair, snapshot.layer) ? snapshot.layer : "flow";
  const selectedPoint = isInTimeline(snapshot.selectedPoint, pair) ? snapshot.selectedPoint : null;
  const mapPanes = (readPane) => Promise.all(PAGE.labels.map((_, pane) => readPane(pane)));

  const isSameImage = pair === rendered.pair && layer === rendered.layer && radius === rendered.radius;
  const images = isSameImage ? rendered.images : await mapPanes((pane) => paintLayer(pair, pane, layer, radius));
  const flows = hasArrows ? await mapPanes((pane) => readField(pair, pane, "flow")) : null;
  stage.setPair(pair);
  const cell = stage.cursorCell ?? (selectedPoint && getCell(pair, selectedPoint.x, selectedPoint.y));
  const values = await readCellValues(pair, cell);

  const markers = buildMarkers(points, selectedPoint, pair, layer);
  const gain = stage.getArrowGain(radius);
  images.forEach((image, pane) => stage.drawPane(pane, image, flows && { flow: flows[pane], gain }, markers));
  renderReadout(pair, cell, values);
  renderLegend(pair, layer, hasArrows ? gain : null);
  renderControls(snapshot, pair, layer);
  renderChart(selectedPoint, pair);
  if (points !== rendered.points || selectedPoint !== rendered.selectedPoint) {
    renderPointList(points, selectedPoint, selectPoint, removePoint);
  }

  if (isPlaying && (pair !== rendered.pair || !rendered.isPlaying)) {
    clearTimeout(playbackTimer);
    const showNextPair = () => state.isPlaying && update({ index: (state.index + 1) % PAGE.pairs.length });
    playbackTimer = setTimeout(showNextPair, 1000 / PLAYBACK_RATE - (performance.now() - startTime));
  }
  rendered = { ...snapshot, pair, layer, selectedPoint, images };
}

/** Return markers for `selectedPoint` and the points of `pair`'s sequence. Those of other frames are dimmed. */
function buildMarkers(points, selectedPoint, pair, layer) {
  return points.flatMap((point, index) => {
    const isInSequence = point.pair.sequence === pair.sequence;
    const isDimmed = !isInSequence || point.frame !== getFrameIndex(pair, layer);
    return isInSequence || point === selectedPoint ? [{ x: point.x, y: point.y, label: index + 1, isDimmed }] : [];
  });
}

function renderControls({ hasArrows, isPlaying }, pair, layer) {
  for (const button of layerButtons) {
    button.ariaPressed = button.dataset.layer === layer;
    button.hidden = !isLayerAvailable(pair, button.dataset.layer);
  }
  getElement("flip").hidden = !pair.frames;
  getElement("arrows").ariaPressed = hasArrows;
  getElement("play").ariaPressed = isPlaying;
  getElement("undo").disabled = undoStack.length === 0;
  getElement("zoom-fit").textContent = `${Math.round(100 * stage.viewport.scale)}%`;
  getElement("scrubber").value = state.index; // the rendered index may lag behind a drag
  getElement("sequences").selectedIndex = SEQUENCES.indexOf(PAGE.pairs[state.index].sequence);
  getElement("position").textContent = formatPosition(pair);
  getElement("summary").textContent = `${pair.width} wide, ${pair.height} high`;
}

function formatPosition(pair) {
  const [firstIndex, secondIndex] = pair.frameIndices;
  const stem = pair.name.split("/").at(-1);
  return `frame ${firstIndex} → ${secondIndex}${Number(stem) === firstIndex ? "" : ` · ${stem}`}`;
}

function renderChart(point, pair) {
  if (point && !speedSamples.has(point)) {
    speedSamples.set(point, null);
    readSpeeds(point).then((samples) => {
      speedSamples.set(point, samples);
      update();
    }, showError);
  }
  const samples = point && speedSamples.get(point);
  getElement("chart-title").textContent = point ? `x ${point.x}, y ${point.y}` : "against time";
  let caption = "Click a pixel in the image.";
  if (point) caption = samples ? "In pixels per pair, at this fixed position." : "Reading…";
  getElement("chart-caption").textContent = caption;
  if (samples) drawChart(getElement("chart"), samples, pair, (target) => seek(PAGE.pairs.indexOf(target)));
  else getElement("chart").replaceChildren();
}

function showError(error) {
  getElement("failure").hidden = false;
  getElement("failure").textContent = `Not everything can be shown: ${error.message}`;
  state.isPlaying = false;
}

function isLayerAvailable(pair, layer) {
  return PAGE.labels.some((_, pane) => hasLayer(pair, pane, layer));
}

/** Return the index, in its clip, of the frame whose pixels `layer` shows. */
function getFrameIndex(pair, layer) {
  return pair.frameIndices[layer === "second" ? 1 : 0];
}

function isInTimeline(point, pair) {
  return point && (IS_PAIR_SERIES || point.pair.sequence === pair.sequence);
}

function seek(index) {
  update({ index: clamp(index, 0, PAGE.pairs.length - 1), isPlaying: false });
}

/** Set the color `radius`. If it `isTyped`, the text box is left as the user is editing it. */
function setRadius(radius, isTyped = false) {
  if (!(radius > 0 && Number.isFinite(radius))) return;
  if (!isTyped) getElement("radius").value = radius;
  getElement("radius-slider").value = Math.log10(radius);
  update({ radius });
}

function addPoint(x, y) {
  if (!rendered.pair) return; // before the first render
  // During playback the user aims at the screen. Otherwise a key may follow a step whose render is still pending.
  const { pair, layer } = state.isPlaying ? rendered : { pair: PAGE.pairs[state.index], layer: state.layer };
  const frame = getFrameIndex(pair, layer);
  const duplicate = state.points.find(
    (point) => point.pair.sequence === pair.sequence && point.frame === frame && point.x === x && point.y === y,
  );
  const point = duplicate ?? { pair, frame, x, y };
  if (!duplicate) editPoints([...state.points, point]);
  update({ selectedPoint: point });
}

function selectPoint(point) {
  update({ selectedPoint: point, index: PAGE.pairs.indexOf(point.pair), isPlaying: false });
}

function removePoint(point) {
  editPoints(state.points.filter((other) => other !== point));
}

/** Replace the list of points, as one step that can be undone. */
function editPoints(points) {
  undoStack.push(state.points);
  setPoints(points);
}

function undoPointEdit() {
  if (undoStack.length) setPoints(undoStack.pop());
}

function setPoints(points) {
  const isStored = storePoints(points);
  // Without local storage, the browser asks before a reload discards the points.
  window.onbeforeunload = !isStored && points.length ? (event) => event.preventDefault() : null;
  update({ points, selectedPoint: points.includes(state.selectedPoint) ? state.selectedPoint : points.at(-1) });
}
