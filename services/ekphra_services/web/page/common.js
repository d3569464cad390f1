export const find = (selector, within = document) => within.querySelector(selector);
export const hueOf = (label, objects) => (40 + 137 * [...new Set(objects.map((one) => one.label))].indexOf(label)) % 360;

export function element(tag, text, hue) {
  const made = document.createElement(tag);
  made.textContent = text;
  if (hue !== undefined) made.style.setProperty("--hue", hue);
  return made;
}

export function outline({ label, box }, objects) {
  const made = element("div", "", hueOf(label, objects));
  made.className = "box";
  made.setAttribute("aria-hidden", "true");
  for (const [side, fraction] of Object.entries(box)) made.style[side] = `${100 * fraction}%`;
  made.append(element("span", label));
  return made;
}

/** Asks for the token if the server wants one, and tries again while the server is busy. */
export async function call(path, body) {
  for (;;) {
    const token = find("#token").value;
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    const response = await fetch(path, { method: body === undefined ? "GET" : "POST", body, headers });
    if (response.status === 429) {
      await new Promise((resume) => setTimeout(resume, 1000));
    } else if (response.status !== 401) {
      return response.json();
    } else if (find("#token").value === token || !find("#sign-in").hidden) {
      find("#sign-in").hidden = false;
      find("#token").focus();
      await new Promise((resume) => find("#sign-in").addEventListener("submit", resume, { once: true }));
    }
  }
}

find("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  event.target.hidden = true;
  find("#choose").focus();
};
