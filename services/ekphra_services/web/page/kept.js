// Keeps the uploads and their results in this browser, so that a reload loses nothing.
import { notify } from "./dom.js";

const finished = (request) =>
  new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));

const opening = Promise.resolve().then(() => {
  const request = indexedDB.open("ekphra", 1);
  request.onupgradeneeded = () => request.result.createObjectStore("uploads", { keyPath: "key" });
  return finished(request);
});

async function using(action) {
  try {
    const transaction = (await opening).transaction("uploads", "readwrite");
    const request = action(transaction.objectStore("uploads"));
    await new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
    return request.result;
  } catch {
    notify("This browser can't keep the results, so download them before you leave.");
    return [];
  }
}

export const keep = (upload) => using((store) => store.put(upload));
export const recall = () => using((store) => store.getAll());
export const forget = () => using((store) => store.clear());
