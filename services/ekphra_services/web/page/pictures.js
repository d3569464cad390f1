// A picture with its boxes and its evidence, small in a list and large in the viewer.
import { element, find, percent } from "./dom.js";

const MARKS = ["edited", "accepted"];
const labelsOf = (objects) => [...new Set(objects.map(({ label }) => label))];
export const spoken = (flag) => flag.replaceAll("_", " ");

function tinted(made, label, objects) {
  made.style.setProperty("--hue", 40 + 137 * labelsOf(objects).indexOf(label));
  return made;
}

export function outline({ label, box }, objects) {
  const made = tinted(element("span.box", { ariaHidden: "true" }, element("span", {}, label)), label, objects);
  for (const [side, fraction] of Object.entries(box)) made.style[side] = `${100 * fraction}%`;
  return made;
}

function tally(label, objects) {
  const count = objects.filter((one) => one.label === label).length;
  return count > 1 ? `${label} ×${count}` : label;
}

/** Its box takes the picture's shape at the largest size that fits, as outlines are placed in fractions of that box. */
function fitted(properties) {
  const onload = ({ target }) => target.parentNode.style.setProperty("--shape", target.naturalWidth / target.naturalHeight);
  return element("img", { onload, ...properties });
}

/** `result` gives the result as it is now. `small` and `large` are the server's JPEGs: a browser can't show every format, nor turn each one upright. */
export function frame(result, small, { large = small, boxes = 0 } = {}) {
  const objects = result().objects ?? [];
  const missing = element("p.hint", {}, "No picture");
  if (!small) return element("div.frame", {}, missing);
  const image = fitted({ loading: "lazy", alt: `Enlarge ${result().id}`, src: small });
  const outlines = objects.slice(0, boxes).map((one) => outline(one, objects));
  const opener = element("button.picture", { type: "button", onclick: () => enlarge(result(), large) }, image, outlines);
  image.onerror = () => opener.replaceWith(missing);
  return element("div.frame", {}, opener);
}

function enlarge({ id, caption = "", objects = [] }, source) {
  const viewer = find("#viewer");
  const outlines = objects.map((one) => outline(one, objects));
  const choices = labelsOf(objects).map((label) => {
    const onchange = ({ target }) => outlines.forEach((box, n) => objects[n].label === label && (box.hidden = !target.checked));
    const choice = element("input", { type: "checkbox", checked: true, onchange });
    return tinted(element("label.object", {}, choice, tally(label, objects)), label, objects);
  });
  find(".name", viewer).textContent = id;
  find(".caption", viewer).textContent = caption;
  find(".frame", viewer).replaceChildren(element("div.picture", {}, fitted({ alt: caption, src: source }), outlines));
  find(".chips span", viewer).replaceChildren(...choices);
  viewer.showModal();
}

export function tags({ objects = [], attributes = [] }) {
  const labels = labelsOf(objects);
  const named = labels.map((label) => tinted(element("li.object", {}, tally(label, objects)), label, objects));
  const words = attributes.filter(({ word }) => !labels.includes(word)).map(({ word }) => element("li", {}, word));
  return named.length + words.length > 0 && element("ul.chips", { ariaLabel: "Objects and tags" }, named, words);
}

/** The confidence is the model's, so it isn't shown for a person's caption, nor where none was measured. */
export function standing({ confidence, flags = [] }) {
  const measured = confidence > 0 && !flags.includes("edited");
  return element(
    "p.standing",
    {},
    measured && element("meter", { value: confidence, ariaHidden: "true" }),
    measured && element("span", {}, `Confidence ${percent(confidence)}`),
    flags.map((flag) => element(MARKS.includes(flag) ? "span.flag.mark" : "span.flag", {}, spoken(flag))),
  );
}
