// The chart of the speed at one pixel against time.

const PLOT = { left: 34, right: 274, top: 8, bottom: 72 }; // within the chart's viewBox
const MAX_DOTS = 40;

/** Return the pairs that share a time axis with `pair`, each with its time. */
function getTimeline(pair) {
  if (IS_PAIR_SERIES) return PAGE.pairs.map((other, index) => ({ pair: other, time: index * PAGE.interval }));
  const others = PAGE.pairs.filter((other) => other.sequence === pair.sequence);
  return others.map((other) => ({ pair: other, time: other.frameIndices[0] }));
}

/** Return the timeline of `point`, with each pane's speed at its pixel. Missing flow gives NaN. */
async function readSpeeds(point) {
  const samples = getTimeline(point.pair);
  for (const sample of samples) {
    const cell = getCell(sample.pair, point.x, point.y);
    const readSpeed = async (pane) => (cell ? Math.hypot(...(await readCell(sample.pair, pane, "flow", cell))) : NaN);
    sample.speeds = await Promise.all(PAGE.labels.map((_, pane) => readSpeed(pane)));
  }
  return samples;
}

/** Draw the `samples` from `readSpeeds`, with a vertical line at `currentPair`. A click calls `onSeek(pair)`. */
function drawChart(chart, samples, currentPair, onSeek) {
  const start = samples[0].time;
  const end = samples.at(-1).time;
  const finiteSpeeds = samples.flatMap(({ speeds }) => speeds).filter(Number.isFinite);
  const maxSpeed = roundUp(Math.max(PAGE.steps.flow, ...finiteSpeeds));
  const scaleX = (time) => lerp(PLOT.left, PLOT.right, end > start ? (time - start) / (end - start) : 0.5);
  const scaleY = (speed) => lerp(PLOT.bottom, PLOT.top, speed / maxSpeed);
  const addShape = (tag, attributes, text = "") => {
    const element = document.createElementNS(chart.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    chart.append(element);
  };

  chart.replaceChildren();
  for (const speed of [0, maxSpeed / 2, maxSpeed]) {
    addShape("line", { class: "gridline", x1: PLOT.left, x2: PLOT.right, y1: scaleY(speed), y2: scaleY(speed) });
    addShape("text", { x: PLOT.left - 5, y: scaleY(speed) + 3, "text-anchor": "end" }, speed);
  }
  const labelY = PLOT.bottom + 14;
  const unit = IS_PAIR_SERIES ? "pair" : "frame";
  addShape("text", { x: PLOT.left, y: labelY }, start);
  addShape("text", { x: lerp(PLOT.left, PLOT.right, 0.5), y: labelY, "text-anchor": "middle" }, unit);
  addShape("text", { x: PLOT.right, y: labelY, "text-anchor": "end" }, end);

  const currentSample = samples.find(({ pair }) => pair === currentPair);
  if (currentSample) {
    const x = scaleX(currentSample.time);
    addShape("line", { class: "playhead", x1: x, x2: x, y1: PLOT.top, y2: PLOT.bottom });
  }

  PAGE.labels.forEach((_, pane) => {
    const formatVertex = ({ time, speeds }) =>
      Number.isFinite(speeds[pane]) && `${scaleX(time)},${scaleY(speeds[pane])}`;
    const vertices = samples.map(formatVertex);
    // Missing flow breaks the line. "h0" keeps a value between two gaps visible, as a dot.
    const line = vertices.map((vertex, index) => (vertex ? `${vertices[index - 1] ? "L" : "M"}${vertex}h0` : ""));
    addShape("path", { class: `line pane-${pane}`, d: line.join("") });
    const dots = vertices.filter(Boolean).map((vertex) => `M${vertex}h0`);
    if (samples.length <= MAX_DOTS) addShape("path", { class: `dots pane-${pane}`, d: dots.join("") });
  });

  chart.onpointerdown = (event) => {
    const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
    const getOffset = (sample) => Math.abs(scaleX(sample.time) - x);
    onSeek(samples.reduce((best, sample) => (getOffset(sample) < getOffset(best) ? sample : best)).pair);
  };
}

/** Round `value` up to one significant digit: 0.37 gives 0.4. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return Number((Math.ceil(value / unit) * unit).toPrecision(1));
}
