// The view that captions uploads. An upload is { key, name, file, options }, and then has its `result` and `preview`.
import { call, filled, withQuery } from "./api.js";
import { button, counted, element, find, notify, percent } from "./dom.js";
import { copy, offerExports } from "./exports.js";
import { whenChosen } from "./files.js";
import { forget, keep, recall } from "./kept.js";
import { frame, standing, tags } from "./pictures.js";

const AT_ONCE = 4; // a browser has six connections to a server
const MOST = 1000;
const BOXES = 3; // on a card; the viewer has them all
const NAMED_FAILURES = 5;
const view = find("#caption-view");
const cards = new Map(); // by upload
const running = new Map(); // each one's AbortController

const uploads = () => [...cards.keys()].sort((one, other) => one.key - other.key);
const failed = () => uploads().filter(({ result }) => result?.error);

function draw(upload) {
  const { name, result, preview } = upload;
  const card = cards.get(upload);
  const done = result && !result.error;
  const other = ({ caption, confidence }) => element("li", {}, `${caption} (${percent(confidence)})`);
  card.ariaBusy = String(!result);
  card.replaceChildren(
    result ? frame(() => result, preview, { boxes: BOXES }) : element("div.frame"),
    element(
      "div.text",
      {},
      element("h3.name", {}, name),
      done && element("p.caption", { dir: "auto" }, result.caption),
      !result && element("p.hint", {}, running.has(upload) ? "Captioning…" : "Waiting…"),
      result?.error && element("p.problem", {}, result.error.message),
      done && result.candidates && element("ul.others", { ariaLabel: "Other captions" }, result.candidates.slice(1).map(other)),
      done && standing(result),
      done && tags(result),
      done && button("Copy", () => copy(result.caption), { ariaLabel: `Copy the caption of ${name}` }),
    ),
  );
}

function summarise() {
  const [all, failures] = [uploads(), failed()];
  const done = all.filter(({ result }) => result).length;
  const progress = done < all.length ? `${done} of ${all.length} done` : `${counted(done - failures.length, "image")} captioned`;
  const lines = failures.slice(0, NAMED_FAILURES).map(({ name, result }) => `${name}: ${result.error.message}`);
  if (failures.length > NAMED_FAILURES) lines.push(`and ${failures.length - NAMED_FAILURES} more`);
  find(".bar", view).hidden = !all.length;
  find(".status", view).textContent = progress + (failures.length ? `, ${failures.length} failed` : "");
  Object.assign(find("progress", view), { max: all.length || 1, value: done, hidden: done === all.length });
  find(".retry", view).hidden = !failures.length;
  find("#failures").replaceChildren(...lines.map((line) => element("li", {}, line)));
}

function settle(upload, { preview = upload.preview, ...result }) {
  Object.assign(upload, { preview, result: { ...result, id: upload.name } });
  keep(upload);
  draw(upload);
}

async function send(upload) {
  const { signal } = running.set(upload, new AbortController()).get(upload);
  draw(upload);
  const readable = await upload.file.slice(0, 1).arrayBuffer().catch(() => false);
  const body = new FormData();
  body.append("image", upload.file, "image");
  const reply = readable
    ? await call(withQuery("v1/caption", { ...upload.options, preview: true }), { method: "POST", body, signal })
    : { error: { code: "unreadable", message: "The file has moved or changed. Add it again." } };
  if (signal.aborted) return;
  running.delete(upload);
  // With the server gone, the rest would only fail one by one.
  for (const one of reply.error?.code === "away" ? [upload, ...waiting()] : [upload]) settle(one, reply);
  work();
}

const waiting = () => uploads().filter((upload) => !upload.result && !running.has(upload));

function work() {
  waiting().slice(0, AT_ONCE - running.size).forEach(send);
  summarise();
}

function stop(upload) {
  running.get(upload)?.abort();
  running.delete(upload);
}

function start(chosen) {
  for (const upload of chosen) {
    stop(upload);
    Object.assign(upload, { result: undefined, options: filled(find("#wording")) });
    keep(upload);
    draw(upload);
  }
  work();
}

function list(added) {
  for (const upload of added) cards.set(upload, element("li.card"));
  find("#results").prepend(...added.map((upload) => cards.get(upload)));
}

export async function take(files) {
  await restored;
  const room = MOST - cards.size;
  if (files.length > room) notify(`The page holds ${counted(MOST, "image")}. For more, use the command ekphra caption.`);
  const first = -Date.now() * MOST; // so that the newest sort first, each lot in its own order
  const added = files.slice(0, room).map(({ file, name = file.name }, n) => ({ key: first + n, name, file }));
  list(added);
  start(added);
}

const restored = recall().then((earlier) => {
  list(earlier);
  earlier.forEach(draw);
  work();
});

whenChosen(find("#files"), take);
whenChosen(find("#folder"), take);
offerExports(find(".exports", view), () => uploads().flatMap(({ result }) => result ?? []));
find(".retry", view).onclick = () => start(failed());
find("#wording").onsubmit = (event) => {
  event.preventDefault();
  if (!cards.size) notify("Add some images first. They will get this wording.");
  start(uploads());
};
find("#clear").onclick = async () => {
  uploads().forEach(stop);
  cards.clear();
  await forget(); // or a reload would bring them back
  find("#results").replaceChildren();
  summarise();
  find("#drop button").focus();
};
