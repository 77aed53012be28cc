// Decodes the frames and fields that encoding.py embedded in this page.
//
// A pair stores one vector for each square cell of `spacing` pixels, and its images have one pixel for each cell.
// Field values never pass through a canvas, to which some browsers add noise against fingerprinting.

const PAGE = JSON.parse(getElement("metadata").textContent);
const DIFFERENCE_OFFSET = 128; // as in the compact format
const CACHE_CAPACITY = 16;
const POLL_INTERVAL_MS = 10;

for (const pair of PAGE.pairs) {
  pair.columns = Math.ceil(pair.width / pair.spacing);
  pair.rows = Math.ceil(pair.height / pair.spacing);
}

const isSameSize = (pair, other) => pair.width === other.width && pair.height === other.height;
const getChannelCount = (name) => (name === "flow" ? 2 : 1);

const SEQUENCES = [...new Set(PAGE.pairs.map((pair) => pair.sequence))];
// Double exposures are many sequences of one pair each, which share one time axis.
const IS_PAIR_SERIES =
  SEQUENCES.length > 1 && PAGE.pairs.every((pair) => pair.isSinglePair && isSameSize(pair, PAGE.pairs[0]));

/** Return the cell of `pair` that covers pixel (x, y), with the pixel of its vector, or null outside the frame. */
function getCell(pair, x, y) {
  if (!(x >= 0 && y >= 0 && x < pair.width && y < pair.height)) return null;
  const column = Math.floor(x / pair.spacing);
  const row = Math.floor(y / pair.spacing);
  const centerOffset = Math.floor(pair.spacing / 2);
  return {
    column,
    row,
    x: Math.min(column * pair.spacing + centerOffset, pair.width - 1),
    y: Math.min(row * pair.spacing + centerOffset, pair.height - 1),
  };
}

/** Return the field `name` as a row-major Float32Array with interleaved channels. Missing values are NaN. */
function readField(pair, pane, name) {
  const key = pair.panes[pane][name];
  return getOrCompute(`${key} ${name} ${pair.columns}`, async () => {
    const lines = (await readBlock(key)).split("\n");
    const bands = await Promise.all(lines.map((line) => decodeBand(line, pair, name)));
    const values = new Float32Array(pair.rows * pair.columns * getChannelCount(name));
    bands.forEach((band, index) => values.set(band, index * bands[0].length));
    return values;
  });
}

/** Return the channels of the field `name` in one `cell`, decoding only the band that contains it. */
async function readCell(pair, pane, name, cell) {
  const lines = (await readBlock(pair.panes[pane][name])).split("\n");
  const band = await decodeBand(lines[Math.floor(cell.row / PAGE.bandRows)], pair, name);
  const start = ((cell.row % PAGE.bandRows) * pair.columns + cell.column) * getChannelCount(name);
  return Array.from(band.subarray(start, start + getChannelCount(name)));
}

/** Return frame `index` (0 or 1) of `pair` as an ImageBitmap. */
function readFrame(pair, index) {
  const key = pair.frames[index];
  return getOrCompute(key, async () => createImageBitmap(new Blob([decodeBase64(await readBlock(key))])));
}

/** Decode one Base64 `line`: four byte planes of each channel's differences, then one "missing" byte per cell. */
async function decodeBand(line, pair, name) {
  const stream = new Response(decodeBase64(line)).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const { columns } = pair;
  const channelCount = getChannelCount(name);
  const step = PAGE.steps[name];
  const cellCount = bytes.length / (4 * channelCount + 1);
  const planeSize = cellCount * channelCount;
  const values = new Float32Array(planeSize);
  for (let channel = 0; channel < channelCount; channel++) {
    const columnSums = new Int32Array(columns);
    for (let rowStart = 0; rowStart < cellCount; rowStart += columns) {
      let rowSum = 0;
      for (let column = 0; column < columns; column++) {
        const cell = rowStart + column;
        const offset = channel * cellCount + cell;
        const code =
          bytes[offset] |
          (bytes[offset + planeSize] << 8) |
          (bytes[offset + 2 * planeSize] << 16) |
          (bytes[offset + 3 * planeSize] << 24);
        rowSum += code - DIFFERENCE_OFFSET;
        columnSums[column] += rowSum;
        values[cell * channelCount + channel] = bytes[4 * planeSize + cell] ? NaN : columnSums[column] * step;
      }
    }
  }
  return values;
}

/** Return the text of the block with this `key`, once the HTML parser has reached its end. */
async function readBlock(key) {
  const isParsed = () => getElement(key)?.nextSibling;
  while (!isParsed() && document.readyState === "loading") {
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
  if (!isParsed()) throw new Error("the file is truncated");
  return getElement(key).textContent;
}

function decodeBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

const cache = new Map(); // least recently used first

function getOrCompute(key, compute) {
  const value = cache.get(key) ?? compute();
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > CACHE_CAPACITY) cache.delete(cache.keys().next().value);
  return value;
}
