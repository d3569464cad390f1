import { call, element, find, outline } from "./common.js";

const SMALLEST = 0.01;
const [canvas, choice, caption] = ["#canvas", "#sketch select", "#sketch .caption"].map((selector) => find(selector));
const objects = [];
let latest = 0;

const draw = (shown) => canvas.replaceChildren(...shown.map((object) => outline(object, shown)));

function place(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return [(event.clientX - left) / width, (event.clientY - top) / height].map((at) => Math.min(Math.max(at, 0), 1));
}

async function ask(path, body) {
  return call(path, body).catch(() => ({ error: { message: "The server didn't answer." } }));
}

async function describe() {
  const turn = (latest += 1);
  draw(objects);
  const result = objects.length ? await ask("v1/describe", JSON.stringify({ objects })) : { caption: "" };
  if (turn === latest) caption.textContent = result.error?.message ?? result.caption;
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
    if (event.type === "pointerup" && Math.min(object.box.width, object.box.height) > SMALLEST) objects.push(object);
    describe();
  };
};

find("#undo").onclick = () => {
  objects.pop();
  describe();
};

find("#sketch").ontoggle = async ({ target }) => {
  if (!target.open || choice.length) return;
  caption.textContent = "Loading…";
  const labels = await ask("v1/labels");
  caption.textContent = labels.error?.message ?? "";
  if (labels.error) return;
  choice.replaceChildren(...labels.map((label) => element("option", label)));
  if (labels.includes("person")) choice.value = "person";
};
