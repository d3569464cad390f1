// The view that captions boxes. Each is drawn with a pointer or added with a button, and changed in the list.
import { call, latestOnly } from "./api.js";
import { button, element, find } from "./dom.js";
import { outline } from "./pictures.js";

const SMALLEST = 0.02;
const view = find("#layout-view");
const [canvas, choice, caption, retry] = ["#canvas", "#label", ".caption", ".retry"].map((one) => find(one, view));
const objects = new Set();
const ask = latestOnly();

const within = (value, least, most) => Math.min(Math.max(value, least), most);
const draw = (shown) => canvas.replaceChildren(...shown.map((object) => outline(object, shown)));

function say(text, error) {
  caption.textContent = error?.message ?? text;
  caption.classList.toggle("problem", Boolean(error));
  retry.hidden = !error;
}

async function describe() {
  draw([...objects]);
  say(objects.size ? "Captioning…" : "");
  const reply = await ask(objects.size && "v1/describe", { method: "POST", json: { objects: [...objects] } });
  if (reply) say(reply.caption, reply.error);
}

function add(object) {
  const label = Object.assign(choice.cloneNode(true), { value: object.label });
  label.removeAttribute("id");
  const inputs = Object.keys(object.box).map((name) =>
    element("input", { name, type: "number", min: 0, max: 100, value: Math.round(100 * object.box[name]) }));
  const remove = button("Remove", () => {
    objects.delete(object);
    item.remove();
    find("#add").focus();
    describe();
  });
  const fields = inputs.map((input) => element("label", {}, input.name, input));
  const item = element("li", {}, element("fieldset.fields", { ariaLabel: "A box" }, element("label", {}, "object", label), remove, fields));
  item.onchange = () => {
    const [left, top, width, height] = inputs.map(({ value }) => value / 100);
    const start = { left: within(left, 0, 1 - SMALLEST), top: within(top, 0, 1 - SMALLEST) };
    object.box = { ...start, width: within(width, SMALLEST, 1 - start.left), height: within(height, SMALLEST, 1 - start.top) };
    object.label = label.value;
    for (const input of inputs) input.value = Math.round(100 * object.box[input.name]);
    describe();
  };
  objects.add(object);
  find("#boxes").append(item);
  describe();
}

function place(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return [(event.clientX - left) / width, (event.clientY - top) / height].map((at) => within(at, 0, 1));
}

canvas.onpointerdown = (down) => {
  if (!choice.value) return;
  const [x, y] = place(down);
  const reach = (event) => {
    const [toX, toY] = place(event);
    const box = { left: Math.min(x, toX), top: Math.min(y, toY), width: Math.abs(toX - x), height: Math.abs(toY - y) };
    return { label: choice.value, box };
  };
  canvas.setPointerCapture(down.pointerId);
  canvas.onpointermove = (event) => draw([...objects, reach(event)]);
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    const object = reach(event);
    canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
    if (event.type === "pointerup" && Math.min(object.box.width, object.box.height) > SMALLEST) add(object);
    else draw([...objects]);
  };
};

find("#add").onclick = () => {
  const shift = 0.1 * (objects.size % 5);
  add({ label: choice.value, box: { left: 0.1 + shift, top: 0.1 + shift / 2, width: 0.35, height: 0.6 } });
};

export async function enter() {
  if (choice.length) return;
  say("Loading the objects…");
  const labels = await call("v1/labels");
  say("", labels.error);
  if (labels.error) return;
  choice.replaceChildren(...labels.toSorted().map((label) => element("option", {}, label)));
  if (labels.includes("person")) choice.value = "person";
  find("#add").disabled = false;
}

retry.onclick = () => (choice.length ? describe() : enter());
