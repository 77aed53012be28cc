// The side panel: the readout, the legends and the list of points.

const DECIMALS = 3;

/** The readout's rows: a label, the field that it shows, and a function that formats that field's channels. */
const READOUT_ROWS = [
  ["u, right", "flow", ([u]) => u.toFixed(DECIMALS)],
  ["v, down", "flow", ([, v]) => v.toFixed(DECIMALS)],
  ["speed", "flow", ([u, v]) => Math.hypot(u, v).toFixed(DECIMALS)],
  ["uncertainty", "uncertainty", ([log2]) => `± ${Number((2 ** log2).toPrecision(2))}`],
  ["occluded", "occlusion", ([value]) => (value ? "yes" : "no")],
  ["confidence", "confidence", ([value]) => value.toFixed(2)],
];

/** Return, for each pane of `pair`, the values of its fields in `cell`, which may be null. */
function readCellValues(pair, cell) {
  const readPane = async (fields, pane) => {
    const names = cell ? Object.keys(fields) : [];
    const values = await Promise.all(names.map((name) => readCell(pair, pane, name, cell)));
    return Object.fromEntries(names.map((name, index) => [name, values[index]]));
  };
  return Promise.all(pair.panes.map(readPane));
}

function renderReadout(pair, cell, valuesByPane) {
  getElement("pixel").textContent = cell ? `x ${cell.x}, y ${cell.y}` : "under the cursor";
  const rows = [];
  if (PAGE.labels.length > 1) {
    const headers = PAGE.labels.map((label, pane) =>
      createElement("th", { className: `pane-${pane}`, title: label }, label),
    );
    rows.push([createElement("th"), ...headers]);
  }
  for (const [label, field, formatValues] of READOUT_ROWS) {
    if (!pair.panes.some((fields) => field in fields)) continue;
    const texts = valuesByPane.map((values) => {
      if (!values[field]) return "–";
      return [...values.flow, ...values[field]].some(Number.isNaN) ? "missing" : formatValues(values[field]);
    });
    rows.push([createElement("th", {}, label), ...texts.map((text) => createElement("td", {}, text))]);
  }
  getElement("readout").replaceChildren(...rows.map((cells) => createElement("tr", {}, ...cells)));
}

/** Draw the color wheel, the color ramps and the occlusion swatch, none of which change later. */
function drawLegends() {
  const wheel = getElement("wheel");
  const size = wheel.width;
  const offsets = new Float32Array(2 * size * size);
  for (let cell = 0; cell < size * size; cell++) {
    offsets[2 * cell] = (cell % size) - (size - 1) / 2;
    offsets[2 * cell + 1] = Math.floor(cell / size) - (size - 1) / 2;
  }
  wheel.getContext("2d").putImageData(colorize(offsets, size, size / 2 + 1), 0, 0);

  for (const ramp of document.querySelectorAll(".ramp")) {
    const levels = Float32Array.from({ length: ramp.width }, (_, index) => index / (ramp.width - 1));
    ramp.getContext("2d").putImageData(applyColorRamp(levels, ramp.width), 0, 0);
  }
  getElement("occlusion-swatch").style.background = `rgb(${OCCLUSION_COLOR.slice(0, 3)})`;
}

/** Show the legend of `layer`. `arrowGain` is null while arrows are off. */
function renderLegend(pair, layer, arrowGain) {
  const { legend, explanation } = LAYERS[layer];
  for (const element of document.querySelectorAll(".legend")) element.hidden = element.id !== legend;
  const labelsWithoutLayer = PAGE.labels.filter((_, pane) => !hasLayer(pair, pane, layer));
  const sentences = [
    explanation,
    ...labelsWithoutLayer.map((label) => `${label} has no ${layer}.`),
    arrowGain && `Arrows show the true length × ${arrowGain}.`,
  ].filter(Boolean);
  getElement("explanation").textContent = sentences.join(" ");
  getElement("legend").hidden = !legend && sentences.length === 0;
}

/** List all `points`. Their buttons call `onSelect(point)` and `onRemove(point)`. */
function renderPointList(points, selectedPoint, onSelect, onRemove) {
  const list = getElement("points");
  const focusIndex = [...list.querySelectorAll("button")].indexOf(document.activeElement);
  const items = points.map((point, index) => {
    const sequence = SEQUENCES.length > 1 ? ` · ${point.pair.sequence}` : "";
    const text = `${index + 1}. frame ${point.frame}, x ${point.x}, y ${point.y}${sequence}`;
    const selectButton = createElement("button", { title: text, ariaCurrent: point === selectedPoint }, text);
    const removeButton = createElement("button", { ariaLabel: `Remove ${index + 1}` }, "×");
    selectButton.onclick = () => onSelect(point);
    // The second click of a double click lands on the row that has moved up, so it is ignored.
    removeButton.onclick = (event) => event.detail <= 1 && onRemove(point);
    return createElement("li", {}, selectButton, removeButton);
  });
  list.replaceChildren(...items);

  const buttons = list.querySelectorAll("button");
  if (focusIndex >= 0) buttons[Math.min(focusIndex, buttons.length - 1)]?.focus();
  const selectedItem = items[points.indexOf(selectedPoint)];
  if (selectedItem && focusIndex < 0) list.scrollTop = selectedItem.offsetTop - list.offsetTop;
  getElement("save").disabled = getElement("clear").disabled = points.length === 0;
  getElement("points-hint").hidden = points.length > 0;
}
