// Draws arrows, point markers and the cursor over a pane. `scale` is the screen pixels per frame pixel.

const MIN_ARROW_SPACING = 26; // screen pixels
const ARROWHEAD_LENGTH = 6; // screen pixels
const ARROWHEAD_ANGLE = 0.45; // radians between the shaft and each side of the head
const CROSSHAIR_RADII = [4, 12]; // screen pixels from the center to either end of each arm

/** Draw a grid of arrows for `flow`, magnified by `gain`, over the visible part of the frame. */
function drawArrows(context, pair, { width, height, scale, left, top }, { flow, gain }) {
  const spacing = pair.spacing * Math.ceil(MIN_ARROW_SPACING / (pair.spacing * scale)); // in frame pixels
  const getFirstVisible = (offset) => (Math.floor(Math.max(0, -offset / scale) / spacing) + 0.5) * spacing;
  const path = new Path2D();
  for (let y = getFirstVisible(top); y < pair.height && y * scale + top < height; y += spacing) {
    for (let x = getFirstVisible(left); x < pair.width && x * scale + left < width; x += spacing) {
      const cell = getCell(pair, x, y);
      const offset = 2 * (cell.row * pair.columns + cell.column);
      if (Number.isNaN(flow[offset])) continue;
      const [dx, dy] = [flow[offset] * gain * scale, flow[offset + 1] * gain * scale];
      addArrow(path, (cell.x + 0.5) * scale, (cell.y + 0.5) * scale, dx, dy);
    }
  }
  strokeOutlined(context, path, "#ffe066", 1.25);
}

function addArrow(path, x, y, dx, dy) {
  const headLength = Math.min(ARROWHEAD_LENGTH, 0.4 * Math.hypot(dx, dy));
  const direction = Math.atan2(dy, dx);
  path.moveTo(x, y);
  path.lineTo(x + dx + 0.01, y + dy); // the offset makes a zero vector a dot
  for (const angle of [direction - ARROWHEAD_ANGLE, direction + ARROWHEAD_ANGLE]) {
    path.moveTo(x + dx, y + dy);
    path.lineTo(x + dx - headLength * Math.cos(angle), y + dy - headLength * Math.sin(angle));
  }
}

function drawCrosshair(context, scale, cell) {
  const x = (cell.x + 0.5) * scale;
  const y = (cell.y + 0.5) * scale;
  const [innerRadius, outerRadius] = CROSSHAIR_RADII;
  const path = new Path2D();
  for (const [dx, dy] of [[1, 0], [0, 1], [-1, 0], [0, -1]]) {
    path.moveTo(x + dx * innerRadius, y + dy * innerRadius);
    path.lineTo(x + dx * outerRadius, y + dy * outerRadius);
  }
  strokeOutlined(context, path, "#fff", 1.5);
}

function drawMarker(context, scale, marker) {
  const x = (marker.x + 0.5) * scale;
  const y = (marker.y + 0.5) * scale;
  const circle = new Path2D();
  circle.arc(x, y, 6, 0, 2 * Math.PI);
  context.globalAlpha = marker.isDimmed ? 0.45 : 1;
  strokeOutlined(context, circle, "#fff", 2);
  context.font = "600 12px system-ui, sans-serif";
  context.fillStyle = "#fff";
  context.strokeStyle = "#000";
  context.lineWidth = 3;
  context.strokeText(marker.label, x + 9, y - 6);
  context.fillText(marker.label, x + 9, y - 6);
}

/** Stroke `path` in `color` over a dark outline, so that it is visible on any background. */
function strokeOutlined(context, path, color, width) {
  context.lineCap = context.lineJoin = "round";
  context.strokeStyle = "#000b";
  context.lineWidth = width + 1.75;
  context.stroke(path);
  context.strokeStyle = color;
  context.lineWidth = width;
  context.stroke(path);
}
