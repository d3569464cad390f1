import { newCard, show } from "./cards.js";
import { call, find } from "./common.js";

let latest = 0;

find("#search").onsubmit = async (event) => {
  event.preventDefault();
  const own = (latest += 1);
  const query = new URLSearchParams({ text: find("#search input").value, count: 12, thumbnails: true });
  const reply = await call(`v1/search?${query}`).catch(() => ({ error: { message: "The server didn't answer." } }));
  if (own !== latest) return;
  const cards = (reply.hits ?? []).map((hit) => {
    const card = newCard(hit.id, hit.thumbnail);
    show(card, hit);
    return card;
  });
  find("#hits").replaceChildren(...cards);
  find("#search output").textContent = reply.error?.message ?? (cards.length ? "" : "The store has no images yet.");
};
