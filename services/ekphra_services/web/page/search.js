// The view that searches a store, by a description or by a picture.
import { latestOnly, withQuery } from "./api.js";
import { button, counted, element, find } from "./dom.js";
import { offerExports } from "./exports.js";
import { whenChosen } from "./files.js";
import { frame } from "./pictures.js";

const SHAPE = { count: 24, thumbnails: true };
const view = find("#search-view");
const [status, retry, exports] = [".status", ".retry", ".exports"].map((selector) => find(selector, view));
const ask = latestOnly();
let hits = [];

function card({ thumbnail, ...hit }, place) {
  const alike = () => byPicture(hit.id, { json: { image: thumbnail } });
  return element(
    "li.card",
    {},
    frame(() => hit, thumbnail),
    element(
      "div.text",
      {},
      element("h3.name", {}, hit.id),
      element("p.caption", { dir: "auto" }, hit.caption),
      element("p.standing", {}, `No. ${place + 1} · similarity ${hit.score.toFixed(2)}`),
      thumbnail && button("More like this", alike, { ariaLabel: `More like this: ${hit.id}` }),
    ),
  );
}

function show(found, text, failed = false) {
  hits = found;
  find("#hits").replaceChildren(...hits.map(card));
  status.textContent = text;
  status.classList.toggle("problem", failed);
  [retry.hidden, exports.hidden] = [!failed, !hits.length];
}

async function search(subject, fields, options) {
  show([], `Searching for ${subject}…`);
  retry.onclick = () => search(subject, fields, options);
  const reply = await ask(withQuery("v1/search", { ...fields, ...SHAPE }), options);
  if (reply?.error) show([], reply.error.message, true);
  else if (reply?.hits.length) show(reply.hits, `The ${counted(reply.hits.length, "image")} nearest to ${subject}`);
  else if (reply) show([], "The store has no images yet.");
}

function byPicture(name, content) {
  find("#query").reset();
  find("#query [data-opens]").focus();
  search(`the picture ${name}`, {}, { method: "POST", ...content });
}

export function take([{ file }]) {
  const body = new FormData();
  body.append("image", file, "image");
  byPicture(file.name, { body });
}

whenChosen(find("#example"), take);
offerExports(exports, () => hits.map(({ thumbnail, ...hit }) => hit));
find("#query").onsubmit = (event) => {
  event.preventDefault();
  const text = event.target.elements.text.value;
  if (/[\p{L}\p{N}]/u.test(text)) return search(`“${text}”`, { text });
  ask(); // which drops the search in hand
  show([], "A search needs at least one word.");
};
