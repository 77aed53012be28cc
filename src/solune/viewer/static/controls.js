// Binds the buttons, inputs and keyboard shortcuts to the actions of app.js, and starts the page.

const ZOOM_STEP = 1.5;
const PAN_STEP = 60; // screen pixels
const LONG_STEP = 10; // pairs for Page Up and Page Down; cells for the cursor with Shift

const BUTTON_ACTIONS = {
  play: () => update({ isPlaying: !state.isPlaying }),
  previous: () => seek(state.index - 1),
  next: () => seek(state.index + 1),
  arrows: () => update({ hasArrows: !state.hasArrows }),
  flip: () => update({ layer: state.layer === "warped" ? "first" : "warped" }),
  "zoom-in": () => stage.zoomBy(ZOOM_STEP),
  "zoom-out": () => stage.zoomBy(1 / ZOOM_STEP),
  "zoom-fit": () => stage.zoomBy(0),
  save: () => downloadPoints(state.points),
  clear: () => editPoints([]),
  undo: undoPointEdit,
};

const KEY_ACTIONS = {
  " ": BUTTON_ACTIONS.play,
  arrowleft: BUTTON_ACTIONS.previous,
  arrowright: BUTTON_ACTIONS.next,
  ",": BUTTON_ACTIONS.previous,
  ".": BUTTON_ACTIONS.next,
  pageup: () => seek(state.index - LONG_STEP),
  pagedown: () => seek(state.index + LONG_STEP),
  home: () => seek(0),
  end: () => seek(Infinity),
  a: BUTTON_ACTIONS.arrows,
  f: BUTTON_ACTIONS.flip,
  "+": BUTTON_ACTIONS["zoom-in"],
  "=": BUTTON_ACTIONS["zoom-in"],
  "-": BUTTON_ACTIONS["zoom-out"],
  0: BUTTON_ACTIONS["zoom-fit"],
  escape: () => document.activeElement.blur(),
};
const ARROW_DIRECTIONS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

/** For each CSS selector, the keys that such a control handles itself while it has the focus. */
const NATIVE_KEYS = {
  button: /^ $/,
  select: /^arrow(up|down)$/,
  "#radius": /^([\d.,+-]|arrow\w+|home|end)$/,
  "#radius-slider": /^arrow/,
};

/** Return the action for a keydown `event`, or a falsy value if the browser is to handle it. */
function findKeyAction(event) {
  const { target, shiftKey } = event;
  const key = event.key.toLowerCase();
  if (event.altKey) return null;
  if (event.ctrlKey || event.metaKey) return key === "z" && !shiftKey && target.id !== "radius" && undoPointEdit;
  if (Object.entries(NATIVE_KEYS).some(([selector, keys]) => target.matches(selector) && keys.test(key))) return null;
  if (key === "enter" && target.id === "radius") return KEY_ACTIONS.escape;

  const direction = ARROW_DIRECTIONS[key];
  const scaleDirection = (factor) => direction.map((sign) => sign * factor);
  if (stage.canvases.includes(target)) {
    if (direction) return () => stage.moveKeyboardCursor(...scaleDirection(shiftKey ? LONG_STEP : 1));
    if (key === "enter") return () => stage.markCursorCell();
  }
  return direction && shiftKey ? () => stage.panBy(...scaleDirection(-PAN_STEP)) : KEY_ACTIONS[key];
}

function bindControls() {
  for (const [id, action] of Object.entries(BUTTON_ACTIONS)) getElement(id).onclick = action;
  layerButtons.forEach((button, index) => {
    button.onclick = KEY_ACTIONS[index + 1] = () => update({ layer: button.dataset.layer });
  });
  getElement("scrubber").oninput = ({ target }) => seek(target.valueAsNumber);
  getElement("sequences").onchange = ({ target }) =>
    seek(PAGE.pairs.findIndex((pair) => pair.sequence === SEQUENCES[target.selectedIndex]));

  const radiusInput = getElement("radius");
  radiusInput.oninput = () => setRadius(radiusInput.valueAsNumber, true);
  radiusInput.onchange = () => setRadius(state.radius); // restores the last valid value
  getElement("stage").onpointerenter = () => radiusInput.blur(); // digits select layers again
  getElement("radius-slider").oninput = ({ target }) => setRadius(Number((10 ** target.valueAsNumber).toPrecision(2)));

  document.onkeydown = (event) => {
    const action = findKeyAction(event);
    if (!action) return;
    event.preventDefault();
    action();
  };
}

function initializePage() {
  document.title = `${SEQUENCES[0]} · solune`;
  getElement("title").textContent = SEQUENCES[0];
  getElement("title").hidden = SEQUENCES.length > 1;
  getElement("sequences").hidden = SEQUENCES.length === 1;
  getElement("sequences").append(...SEQUENCES.map((name) => createElement("option", {}, name)));
  getElement("notes").append(...PAGE.notes.map((note) => createElement("li", {}, note)));
  getElement("precision").textContent = `In pixels, with u and v rounded to 1/${1 / PAGE.steps.flow}.`;
  const maxPositionLength = Math.max(...PAGE.pairs.map((pair) => formatPosition(pair).length));
  getElement("position").style.setProperty("--position-width", `${maxPositionLength}ch`);
  getElement("scrubber").max = PAGE.pairs.length - 1;
  for (const id of ["play", "previous", "next", "scrubber"]) getElement(id).disabled = PAGE.pairs.length === 1;
  drawLegends();
  bindControls();
  setRadius(state.radius);
}

initializePage();
