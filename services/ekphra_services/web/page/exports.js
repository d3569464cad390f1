// Takes results away: to the clipboard, or as a file.
import { button, notify } from "./dom.js";

const COLUMNS = {
  id: (result) => result.id,
  caption: (result) => result.caption,
  confidence: (result) => result.confidence,
  flags: (result) => result.flags?.join(" "),
  objects: (result) => result.objects?.map(({ label }) => label).join(", "),
  attributes: (result) => result.attributes?.map(({ word }) => word).join(", "),
  score: (result) => result.score,
  error: (result) => result.error?.message,
};

/** A spreadsheet would run text that starts like a formula. */
function cell(value = "") {
  const text = typeof value === "string" ? value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'") : String(value);
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function csv(results) {
  const names = Object.keys(COLUMNS).filter((name) => results.some((result) => COLUMNS[name](result) !== undefined));
  const rows = [names, ...results.map((result) => names.map((name) => COLUMNS[name](result)))];
  return `\ufeff${rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("")}`; // Excel needs the mark to read UTF-8
}

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    notify("Copied.");
  } catch {
    notify("This browser doesn't let the page copy. Select the text, or download it.");
  }
}

/** Fills `place` with the buttons. `collect` gives the results, or nothing if it couldn't. */
export function offerExports(place, collect) {
  const action = (text, name, use) =>
    button(text, async () => {
      const results = await collect();
      if (results) use(results);
    }, { ariaLabel: name });
  const line = (result) => `${cell(result.id)}\t${cell(result.caption)}\n`;
  place.append(
    action("Copy all", null, (results) => copy(results.filter(({ error }) => !error).map(line).join(""))),
    action("CSV", "Download CSV", (results) => download("captions.csv", csv(results))),
    action("JSON Lines", "Download JSON Lines", (results) =>
      download("captions.jsonl", results.map((result) => `${JSON.stringify(result)}\n`).join(""))),
  );
}
