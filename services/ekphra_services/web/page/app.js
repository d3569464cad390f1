import { newCard, show } from "./cards.js";
import { call, find } from "./common.js";

const AT_ONCE = 4;
const waiting = [];
let running = 0;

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
    const card = newCard(file.name, URL.createObjectURL(file));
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
