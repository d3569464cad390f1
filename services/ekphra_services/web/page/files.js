// Finds the images among what was dropped or chosen, each as { file, name }.
import { counted, notify } from "./dom.js";

const IMAGE = /\.(jpe?g|jfif|png|webp|gif|tiff?|bmp|avif|hei[cf]|hif|jxl|dng|cr[23]|nef|arw|raf|orf|rw2)$/i;
const HIDDEN = /\/[.@#]/;

/** A folder's other files are passed over, but a file that was picked by itself is always tried. */
function images(found) {
  const kept = found.filter(({ name }) => !name.includes("/") || (IMAGE.test(name) && !HIDDEN.test(name)));
  if (kept.length < found.length) notify(`Left out ${counted(found.length - kept.length, "file")}: hidden, or no image.`);
  else if (!kept.length) notify("There are no images there.");
  return kept.sort((one, other) => one.name.localeCompare(other.name, undefined, { numeric: true }));
}

async function walk(entry) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), name: entry.fullPath.slice(1) }];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length; ) {
    found.push(...(await Promise.all(some.map(walk))).flat());
  }
  return found;
}

export async function droppedFiles(transfer) {
  const found = [...transfer.items].filter(({ kind }) => kind === "file").map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? walk(entry) : [{ file, name: file.name }];
  });
  try {
    return images((await Promise.all(found)).flat());
  } catch (error) {
    notify(`That folder can't be read: ${error.message}`);
    return [];
  }
}

export function whenChosen(input, take) {
  input.onchange = () => {
    const files = images([...input.files].map((file) => ({ file, name: file.webkitRelativePath || file.name })));
    input.value = "";
    if (files.length) take(files);
  };
}
