// Functions that all other scripts use.

const getElement = (id) => document.getElementById(id);
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const lerp = (start, end, fraction) => start + (end - start) * fraction;

/** Return a new `tag` element with these `properties`. Strings among `children` become text nodes. */
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
