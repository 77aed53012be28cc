// Renders the layers of a pair as images with one pixel per cell.

const BRIGHTNESS_BEYOND_RADIUS = 0.75;
const BLEND_FRAME_OPACITY = 0.5;
const OCCLUSION_COLOR = [255, 45, 130, 150];
const RAMP_COLORS = [[20, 10, 50], [120, 40, 130], [225, 85, 80], [252, 175, 70], [252, 250, 200]];
const LOG2_UNCERTAINTY_RANGE = [Math.log2(0.01), Math.log2(10)]; // of the color ramp, from 0.01 to 10 px
const WHEEL = Float32Array.from(PAGE.wheel.flat());

/** For each layer: the data that it `requires`, the id of its `legend`, its `explanation`, and how to `paint` it. */
const LAYERS = {
  first: {
    requires: "frames",
    paint: async (context, pair) => context.drawImage(await readFrame(pair, 0), 0, 0),
  },
  second: {
    requires: "frames",
    explanation: "Vectors and arrows belong to the pixels of frame 1.",
    paint: async (context, pair) => context.drawImage(await readFrame(pair, 1), 0, 0),
  },
  warped: {
    requires: "frames",
    explanation: "Frame 2, warped onto frame 1. Where the flow is correct, Flip shows no motion.",
    async paint(context, pair, pane) {
      await LAYERS.second.paint(context, pair);
      const second = context.getImageData(0, 0, pair.columns, pair.rows);
      context.putImageData(warpImage(second, await readField(pair, pane, "flow"), pair.spacing), 0, 0);
    },
  },
  flow: {
    requires: "flow",
    legend: "flow-legend",
    async paint(context, pair, pane, radius) {
      context.putImageData(colorize(await readField(pair, pane, "flow"), pair.columns, radius), 0, 0);
    },
  },
  blend: {
    requires: "frames",
    legend: "flow-legend",
    async paint(context, pair, pane, radius) {
      await LAYERS.flow.paint(context, pair, pane, radius);
      context.globalAlpha = BLEND_FRAME_OPACITY;
      await LAYERS.first.paint(context, pair);
    },
  },
  occlusion: {
    requires: "occlusion",
    legend: "occlusion-legend",
    async paint(context, pair, pane) {
      const occluded = await readField(pair, pane, "occlusion");
      const overlay = new ImageData(pair.columns, pair.rows);
      occluded.forEach((value, cell) => value && overlay.data.set(OCCLUSION_COLOR, 4 * cell));
      context.putImageData(overlay, 0, 0);
      context.globalCompositeOperation = "destination-over";
      if (pair.frames) await LAYERS.first.paint(context, pair);
    },
  },
  confidence: {
    requires: "confidence",
    legend: "confidence-legend",
    explanation: "Confidence is higher where the error is likely to be smaller. Black is missing.",
    async paint(context, pair, pane) {
      context.putImageData(applyColorRamp(await readField(pair, pane, "confidence"), pair.columns), 0, 0);
    },
  },
  uncertainty: {
    requires: "uncertainty",
    legend: "uncertainty-legend",
    explanation: "About 95 % of errors are within twice the uncertainty. Black is missing.",
    async paint(context, pair, pane) {
      const logarithms = await readField(pair, pane, "uncertainty");
      context.putImageData(applyColorRamp(logarithms, pair.columns, LOG2_UNCERTAINTY_RANGE), 0, 0);
    },
  },
};

function hasLayer(pair, pane, layer) {
  const { requires } = LAYERS[layer];
  return Boolean(requires === "frames" ? pair.frames : pair.panes[pane][requires]);
}

/** Return a canvas with `layer`, which is empty if `pane` lacks its data. */
async function paintLayer(pair, pane, layer, radius) {
  const canvas = new OffscreenCanvas(pair.columns, pair.rows);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (hasLayer(pair, pane, layer)) await LAYERS[layer].paint(context, pair, pane, radius);
  return canvas;
}

/** Return `flow` as an image in the colors of solune.colorize, with full saturation at `radius`. */
function colorize(flow, columns, radius) {
  const image = new ImageData(columns, flow.length / 2 / columns);
  const pixels = image.data;
  const intervalCount = PAGE.wheel.length - 1;
  for (let cell = 0; cell < flow.length / 2; cell++) {
    const u = flow[2 * cell];
    const v = flow[2 * cell + 1];
    pixels[4 * cell + 3] = 255;
    if (Number.isNaN(u)) continue;
    const position = ((Math.atan2(-v, -u) / Math.PI + 1) / 2) * intervalCount;
    const lowIndex = Math.min(Math.floor(position), intervalCount - 1);
    const saturation = Math.sqrt(u * u + v * v) / radius;
    for (let channel = 0; channel < 3; channel++) {
      const hue = lerp(WHEEL[3 * lowIndex + channel], WHEEL[3 * lowIndex + 3 + channel], position - lowIndex);
      pixels[4 * cell + channel] = saturation <= 1 ? lerp(255, hue, saturation) : BRIGHTNESS_BEYOND_RADIUS * hue;
    }
  }
  return image;
}

/** Return `values` as an image, from dark at `min` to light at `max`. NaN is black. */
function applyColorRamp(values, columns, [min, max] = [0, 1]) {
  const image = new ImageData(columns, values.length / columns);
  const pixels = image.data;
  const intervalCount = RAMP_COLORS.length - 1;
  values.forEach((value, cell) => {
    pixels[4 * cell + 3] = 255;
    if (Number.isNaN(value)) return;
    const position = clamp((value - min) / (max - min), 0, 1) * intervalCount;
    const lowIndex = Math.min(Math.floor(position), intervalCount - 1);
    const low = RAMP_COLORS[lowIndex];
    const high = RAMP_COLORS[lowIndex + 1];
    for (let channel = 0; channel < 3; channel++) {
      pixels[4 * cell + channel] = lerp(low[channel], high[channel], position - lowIndex);
    }
  });
  return image;
}

/** result(x, y) = second(x + u, y + v), as in solune.warp: bilinear, with border replication. */
function warpImage(second, flow, spacing) {
  const { width, height, data: source } = second;
  const image = new ImageData(width, height);
  const pixels = image.data;
  for (let cell = 0; cell < width * height; cell++) {
    pixels[4 * cell + 3] = 255;
    if (Number.isNaN(flow[2 * cell])) continue;
    const x = clamp((cell % width) + flow[2 * cell] / spacing, 0, width - 1);
    const y = clamp(Math.floor(cell / width) + flow[2 * cell + 1] / spacing, 0, height - 1);
    const left = Math.floor(x);
    const top = Math.floor(y);
    const rightStride = left < width - 1 ? 4 : 0;
    const downStride = top < height - 1 ? 4 * width : 0;
    for (let channel = 0; channel < 3; channel++) {
      const offset = 4 * (top * width + left) + channel;
      const upper = lerp(source[offset], source[offset + rightStride], x - left);
      const lower = lerp(source[offset + downStride], source[offset + downStride + rightStride], x - left);
      pixels[4 * cell + channel] = lerp(upper, lower, y - top);
    }
  }
  return image;
}
