// Stores and exports the marked points. A point is `{pair, frame, x, y}`, where `frame` is an index in the clip.

// `PAGE.id` hashes the content, so a page that is rewritten from other footage does not inherit these points.
const STORAGE_KEY = `solune-points ${location.pathname} ${PAGE.id}`;
const FORMULA_PREFIX = /^[=+\-@\t\r]/; // a spreadsheet evaluates a cell that begins with one of these

/** Return the points that `storePoints` last stored for this page. */
function loadPoints() {
  try {
    const records = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]");
    return records.map(({ pairIndex, frame, x, y }) => ({ pair: PAGE.pairs[pairIndex], frame, x, y }));
  } catch {
    return []; // the browser blocks local storage
  }
}

/** Keep `points` in local storage for the next page load. Return whether the browser allowed that. */
function storePoints(points) {
  const records = points.map(({ pair, frame, x, y }) => ({ pairIndex: PAGE.pairs.indexOf(pair), frame, x, y }));
  try {
    if (points.length) localStorage.setItem(STORAGE_KEY, JSON.stringify(records));
    else localStorage.removeItem(STORAGE_KEY);
    return true;
  } catch {
    return false;
  }
}

/** Download `points` as CSV, with a column `sequence` if the page has several sequences. */
function downloadPoints(points) {
  const columnCount = SEQUENCES.length > 1 ? 4 : 3;
  const rows = [
    ["frame", "x", "y", "sequence"],
    ...points.map(({ pair, frame, x, y }) => [frame, x, y, quoteCsvText(pair.sequence)]),
  ];
  const text = rows.map((row) => `${row.slice(0, columnCount).join(",")}\n`).join("");
  const href = `data:text/csv;charset=utf-8,${encodeURIComponent(text.toWellFormed())}`;
  createElement("a", { href, download: "points.csv" }).click();
}

function quoteCsvText(text) {
  return `"${FORMULA_PREFIX.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}
