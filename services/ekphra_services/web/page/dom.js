export const find = (selector, within = document) => within.querySelector(selector);
export const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** An element, from "tag.class". Strings among its children are text, never markup; falsy ones are left out. */
export function element(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const button = (text, onclick, more) => element("button", { type: "button", onclick, ...more }, text);

let fading;

/** A passing message, for everything that has no place of its own. */
export function notify(text) {
  find("#notice").textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (find("#notice").textContent = ""), 5000);
}
