import { call, element, find, hueOf, outline } from "./common.js";

const AT_ONCE = 4;
const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const waiting = [];
let running = 0;

function show(card, result) {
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

function work() {
  while (running < AT_ONCE && waiting.length) {
    const job = waiting.shift();
    running += 1;
    call("v1/caption", job.file)
      .then((result) => show(job.card, result))
      .catch(() => show(job.card, { error: { message: "The server didn't answer." } }))
      .finally(() => {
        running -= 1;
        work();
      });
  }
}

function add(files) {
  const cards = [...files].map((file) => {
    const card = find("#card").content.firstElementChild.cloneNode(true);
    const picture = find("img", card);
    find(".name", card).textContent = file.name;
    picture.onerror = () => (find(".frame", card).hidden = true); // browsers can't show every format
    picture.src = URL.createObjectURL(file);
    waiting.push({ file, card });
    return card;
  });
  find("#results").prepend(...cards);
  work();
}

find("#choose").onclick = () => find("#files").click();
find("#files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
document.addEventListener("paste", (event) => add(event.clipboardData.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") add(event.dataTransfer.files);
  });
}
