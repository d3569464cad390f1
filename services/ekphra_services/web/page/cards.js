import { element, find, hueOf, outline } from "./common.js";

const percent = (fraction) => `${Math.round(100 * fraction)}%`;

/** With no `source`, it has no picture. */
export function newCard(name, source) {
  const card = find("#card").content.firstElementChild.cloneNode(true);
  const picture = find("img", card);
  find(".name", card).textContent = name;
  picture.onerror = () => (find(".frame", card).hidden = true); // browsers can't show every format
  if (source) picture.src = source;
  else picture.onerror();
  return card;
}

export function show(card, result) {
  card.removeAttribute("aria-busy");
  find(".caption", card).textContent = result.error?.message ?? result.caption;
  if (result.error) return card.classList.add("failed");

  find("img", card).alt = result.caption;
  find(".confidence", card).hidden = false;
  find("meter", card).value = result.confidence;
  const flags = result.flags.map((flag) => flag.replace("_", " "));
  find(".confidence span", card).textContent = [percent(result.confidence), ...flags].join(", ");
  for (const object of result.objects) {
    const name = `${object.label} ${percent(object.score)}`;
    find(".picture", card).append(outline(object, result.objects));
    find(".objects", card).append(element("li", name, hueOf(object.label, result.objects)));
  }
  find(".attributes", card).append(...result.attributes.map(({ word }) => element("li", word)));
}
