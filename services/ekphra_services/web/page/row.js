// One image under review. `seen` is the row as the server last gave it, and each save says so, so none overwrites unseen.
import { call } from "./api.js";
import { button, element, notify, percent } from "./dom.js";
import { frame, standing, tags } from "./pictures.js";

export class Row {
  #conflict = false; // after one, only a deliberate save replaces the other edit
  #saving = Promise.resolve();

  /** `onSaved` is given this, the row as it was, and whether the save undid another. */
  constructor(seen, { onSaved, onDone }) {
    const picture = `v1/rows/${encodeURIComponent(seen.key)}/picture`;
    Object.assign(this, { seen, onSaved });
    this.field = element("textarea.caption", { value: this.caption, rows: 2, dir: "auto", ariaLabel: `Caption of ${seen.result.id}` });
    this.field.setAttribute("aria-describedby", "keys");
    this.problem = element("p.problem", { role: "alert" });
    this.details = element("div.details");
    this.accept = button("Accept", () => onDone(this), { className: "main" });
    this.element = element(
      "li.card.row",
      {},
      frame(() => this.seen.result, `${picture}?side=640`, { large: picture }),
      element("div.text", {}, element("h3.name", {}, seen.result.id), this.field, this.problem, this.details),
    );
    this.field.oninput = () => this.#label();
    this.field.onblur = () => this.#queue(() => this.unsaved && this.typed && !this.#conflict && this.#save(this.typed, "edited"));
    this.field.hidden = Boolean(seen.result.error);
    this.#draw();
  }

  get caption() {
    return this.seen.result.caption ?? "";
  }

  get typed() {
    return this.field.value.trim();
  }

  get unsaved() {
    return this.typed !== this.caption.replaceAll("\r\n", "\n").trim();
  }

  /** Resolves once no save is under way. */
  get settled() {
    return this.#saving;
  }

  /** Save what is typed, or accept the caption as it is. */
  commit() {
    const warned = this.#conflict;
    return this.#queue(() => {
      if (this.#conflict && !warned) return false; // it came up since the key was pressed
      if (this.unsaved) return this.#save(this.typed, "edited");
      return Boolean(this.seen.mark) || this.#save(this.caption, "accepted");
    });
  }

  /** Put this caption and mark in place of what is there. */
  replace(caption, mark, undoing = false) {
    return this.#queue(() => {
      this.field.value = caption;
      return this.#save(caption, mark, undoing);
    });
  }

  revert() {
    [this.field.value, this.problem.textContent, this.#conflict] = [this.caption, "", false];
    this.#label();
  }

  #queue(step) {
    return (this.#saving = this.#saving.then(step));
  }

  async #save(caption, mark, undoing = false) {
    const before = this.seen;
    const json = { caption, mark, seen: { caption: this.caption, mark: before.mark } };
    const { error, row } = await call(`v1/rows/${encodeURIComponent(before.key)}`, { method: "PUT", json });
    this.seen = row ?? before;
    this.#conflict = Boolean(error && row);
    if (this.#conflict) {
      this.problem.textContent = `Not saved: it was changed elsewhere, to “${this.caption}” In the field above, Enter saves yours and Escape keeps that.`;
    } else {
      this.problem.textContent = error ? `Not saved: ${error.message}` : "";
    }
    if (error) notify(`Not saved: ${before.result.id}`);
    if (!error && this.typed === caption) this.field.value = this.caption;
    if (!error) this.onSaved(this, before, undoing);
    this.#draw();
    return !error;
  }

  #label() {
    this.accept.textContent = this.unsaved ? "Save" : this.seen.mark ? "Next" : "Accept";
  }

  #draw() {
    const { result, mark, original } = this.seen;
    if (result.error) return this.details.replaceChildren(element("p.problem", {}, result.error.message));
    const choose = (caption, newMark) => () => {
      this.field.focus();
      this.replace(caption, newMark);
    };
    const others = (result.candidates ?? []).filter(({ caption }) => caption !== this.caption && caption !== original);
    const choices = others.map(({ caption, confidence }) => [`${caption} (${percent(confidence)})`, choose(caption, "edited")]);
    if (mark === "edited" && original) choices.push([`Back to the model's: ${original}`, choose(original, null)]);
    if (mark === "accepted") choices.push(["Mark as not reviewed", choose(this.caption, null)]);
    const items = choices.map(([text, onclick]) => element("li", {}, button(text, onclick)));
    const parts = [items.length && element("ul.others", { ariaLabel: "Other captions" }, items), tags(result), standing(result)];
    // The button stays where it is, or a save that starts as it is pressed would take it from under the pointer.
    for (const old of [...this.details.children]) if (old !== this.accept) old.remove();
    this.details.prepend(...parts.filter(Boolean));
    if (!this.accept.parentNode) this.details.append(this.accept);
    this.element.classList.toggle("reviewed", Boolean(mark));
    this.#label();
  }
}
