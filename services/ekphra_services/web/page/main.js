// Shows the views that this server has, one at a time. A view's module exports `enter`, and `take` if it wants files.
import { find, findAll } from "./dom.js";
import { droppedFiles } from "./files.js";

const features = document.documentElement.dataset.features.split(" ");
for (const part of findAll("[data-needs]")) {
  if (features.includes(part.dataset.needs)) part.hidden = false;
  else part.remove();
}
for (const button of findAll("[data-opens]")) button.onclick = () => find(`#${button.dataset.opens}`).click();

const links = findAll("nav a");
const views = Object.fromEntries(links.map(({ hash }) => [hash, import(`./${hash.slice(1)}.js`)]));
const current = () => (location.hash in views ? location.hash : links[0].hash);

async function show() {
  const view = await views[current()];
  for (const link of links) {
    const shown = link.hash === current();
    link.ariaCurrent = shown ? "page" : null;
    find(`${link.hash}-view`).hidden = !shown;
    if (shown) document.title = `${link.textContent} · Ekphra`;
  }
  view.enter?.();
}

async function hand(files) {
  if (!files.length) return;
  if (!(await views[current()]).take && views["#caption"]) location.hash = "#caption";
  (await views[current()]).take?.(files);
}

addEventListener("hashchange", show);
document.addEventListener("paste", (event) => hand([...event.clipboardData.files].map((file) => ({ file }))));
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, async (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") hand(await droppedFiles(event.dataTransfer));
  });
}
show();
