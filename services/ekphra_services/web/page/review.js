// The view that lists an output's rows, a page at a time, for a person to correct.
import { call, filled, latestOnly, withQuery } from "./api.js";
import { counted, element, find, notify } from "./dom.js";
import { offerExports } from "./exports.js";
import { spoken } from "./pictures.js";
import { Row } from "./row.js";

const view = find("#review-view");
const [filters, status, retry] = ["#filters", ".status", ".retry"].map((selector) => find(selector, view));
const ask = latestOnly();
const history = []; // of saves: the Row, and what it was before
let rows = [];
let starts = [""]; // of each page so far: the key that it comes after
let listing;

function summarise() {
  const { name, total, matching, reviewed } = listing;
  const shown = matching < total ? `${matching.toLocaleString("en")} of ${counted(total, "image")}` : counted(total, "image");
  status.textContent = `${name}: ${shown}, ${reviewed.toLocaleString("en")} reviewed`;
  find("#undo").disabled = !history.length;
}

function onSaved(row, before, undoing) {
  if (!undoing) history.push({ row, before });
  listing.reviewed += Boolean(row.seen.mark) - Boolean(before.mark);
  summarise();
}

/** It goes on at once, or what is typed next would land in the row that is being saved. */
function onDone(row) {
  row.commit();
  move(row, 1);
}

const settled = () => Promise.all(rows.map((row) => row.settled));

function focus(row) {
  row?.field.focus({ preventScroll: true });
  row?.field.setSelectionRange(row.field.value.length, row.field.value.length);
  row?.element.scrollIntoView({ block: "nearest" });
}

const editable = () => rows.filter(({ field }) => !field.hidden);

async function move(row, step) {
  const neighbour = editable()[editable().indexOf(row) + step];
  if (neighbour) focus(neighbour);
  else if (!find(step > 0 ? "#next" : "#previous").disabled) await turn(step, step > 0 ? 0 : -1);
  else if (step > 0) notify("That was the last one.");
}

async function turn(step, landing = 0) {
  document.activeElement.blur();
  if (await load(step > 0 ? [...starts, listing.next] : starts.slice(0, -1))) focus(editable().at(landing));
}

function offer({ flags, tags }) {
  const choice = filters.elements.flag;
  const chosen = choice.value;
  const option = (value) => element("option", { value }, `${spoken(value)} (${(flags[value] ?? 0).toLocaleString("en")})`);
  choice.replaceChildren(choice.options[0], ...[...new Set([...Object.keys(flags), chosen])].filter(Boolean).map(option));
  choice.value = chosen;
  find("#tags").replaceChildren(...tags.map((value) => element("option", { value })));
}

async function load(wanted = [""]) {
  await settled();
  const reply = await ask(withQuery("v1/rows", { ...filled(filters), after: wanted.at(-1) }));
  if (!reply) return false;
  retry.hidden = !reply.error;
  retry.onclick = () => load(wanted);
  status.classList.toggle("problem", Boolean(reply.error));
  if (reply.error) return void (status.textContent = reply.error.message);
  [listing, starts] = [reply, wanted];
  const unsaved = rows.filter((row) => row.unsaved); // typing is never thrown away
  const fresh = reply.rows.filter(({ key }) => !unsaved.some(({ seen }) => seen.key === key));
  rows = [...unsaved, ...fresh.map((seen) => new Row(seen, { onSaved, onDone }))];
  find("#rows").replaceChildren(...rows.map((row) => row.element));
  [find("#previous").disabled, find("#next").disabled] = [starts.length < 2, !reply.next];
  offer(reply);
  summarise();
  return true;
}

async function undo() {
  await settled();
  if (!history.length) return;
  const { row: saver, before } = history.pop();
  let row = rows.find(({ seen }) => seen.key === before.key);
  if (!row) {
    rows.unshift((row = saver));
    find("#rows").prepend(row.element);
  }
  focus(row);
  if (await row.replace(before.result.caption, before.mark, true)) notify("Undone.");
  summarise();
}

view.onkeydown = (event) => {
  const row = rows.find(({ field }) => field === event.target);
  const typing = row ? row.unsaved : event.target.matches("input"); // then the browser undoes the typing
  const step = event.altKey && { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && !typing) undo();
  else if (row && event.key === "Enter" && !event.shiftKey) event.repeat || onDone(row);
  else if (row && event.key === "Escape") row.revert();
  else if (row && step) move(row, step);
  else return;
  event.preventDefault();
};

async function everyMatch() {
  const results = [];
  await settled();
  for (let after = ""; after !== null; ) {
    const reply = await call(withQuery("v1/rows", { ...filled(filters), after, count: 5000 }));
    if (reply.error) return void notify(reply.error.message);
    results.push(...reply.rows.map(({ result }) => result));
    after = reply.next;
  }
  return results;
}

let typingTimer;
filters.oninput = () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(load, 200);
};
filters.onsubmit = (event) => event.preventDefault();
find("#undo").onclick = undo;
find("#next").onclick = () => turn(1);
find("#previous").onclick = () => turn(-1);
addEventListener("beforeunload", (event) => rows.some((row) => row.unsaved) && event.preventDefault());
offerExports(find(".exports", view), everyMatch);

export async function enter() {
  if (listing) return;
  status.textContent = "Reading the captions…";
  if ((await load()) && matchMedia("(pointer: fine)").matches) focus(editable()[0]);
}
