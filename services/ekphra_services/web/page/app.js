const AT_ONCE = 4;
const find = (selector, within = document) => within.querySelector(selector);
const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const waiting = [];
let running = 0;

function element(tag, text, hue) {
  const made = document.createElement(tag);
  made.textContent = text;
  if (hue !== undefined) made.style.setProperty("--hue", hue);
  return made;
}

function show(card, result) {
  card.removeAttribute("aria-busy");
  find(".caption", card).textContent = result.error?.message ?? result.caption;
  if (result.error) return card.classList.add("failed");

  find("img", card).alt = result.caption;
  find(".confidence", card).hidden = false;
  find("meter", card).value = result.confidence;
  const flags = result.flags.map((flag) => flag.replace("_", " "));
  find(".confidence span", card).textContent = [percent(result.confidence), ...flags].join(", ");
  const labels = [...new Set(result.objects.map((object) => object.label))];
  for (const { label, score, box } of result.objects) {
    const hue = (40 + 137 * labels.indexOf(label)) % 360;
    const outline = element("div", "", hue);
    outline.className = "box";
    outline.setAttribute("aria-hidden", "true");
    for (const [side, fraction] of Object.entries(box)) outline.style[side] = `${100 * fraction}%`;
    outline.append(element("span", label));
    find(".picture", card).append(outline);
    find(".objects", card).append(element("li", `${label} ${percent(score)}`, hue));
  }
  find(".attributes", card).append(...result.attributes.map(({ word }) => element("li", word)));
}

async function caption(job) {
  const token = find("#token").value;
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch("v1/caption", { method: "POST", body: job.file, headers });
  if (response.status === 401) {
    waiting.unshift(job);
    find("#sign-in").hidden = false;
    find("#token").focus();
  } else if (response.status === 429) {
    await new Promise((resume) => setTimeout(resume, 1000));
    waiting.unshift(job);
  } else {
    show(job.card, await response.json());
  }
}

function work() {
  while (running < AT_ONCE && waiting.length && find("#sign-in").hidden) {
    const job = waiting.shift();
    running += 1;
    caption(job)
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
find("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  event.target.hidden = true;
  find("#choose").focus();
  work();
};
document.addEventListener("paste", (event) => add(event.clipboardData.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") add(event.dataTransfer.files);
  });
}
