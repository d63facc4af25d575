// A text on the page, which may grow: Markdown, or plain.

import { copy } from "./clipboard.js";
import { element } from "./element.js";
import { toBlocks } from "./markdown.js";
import { patch, patchText } from "./patch.js";

const PIECE_CHARACTERS = 4000;
const FRAME_MS = 12;
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

// A browser lays out a block as a whole, so a long text is several.
function pieces(text) {
  const cut = [];
  for (let start = 0; start < text.length; ) {
    let piece = text.slice(start, start + PIECE_CHARACTERS);
    if (start + piece.length < text.length) {
      piece = piece.slice(0, piece.lastIndexOf("\n") + 1 || piece.lastIndexOf(" ") + 1 || (/\p{Surrogate}$/u.test(piece) ? -1 : undefined));
    }
    cut.push({ text: piece, isPiece: text.length > PIECE_CHARACTERS });
    start += piece.length;
  }
  return cut;
}

export class Prose {
  view = element("div", "prose");
  #isMarkdown;
  #wanted = "";
  #isBusy = false;
  #blocks = []; // one for each child of the view

  constructor(isMarkdown) {
    this.#isMarkdown = isMarkdown;
    this.view.onclick = ({ target }) => target.matches(".copy") && copy(target.closest("figure").querySelector("code").textContent, target);
  }

  // Texts that come while one is being shown are skipped, but for the last.
  async show(text) {
    if (text === this.#wanted) return;
    this.#wanted = text;
    if (this.#isBusy) return;
    this.#isBusy = true;
    for (let shown; shown !== this.#wanted; ) {
      shown = this.#wanted;
      const start = performance.now();
      const blocks = this.#isMarkdown ? await toBlocks(shown, () => this.view.isConnected) : null;
      this.#isMarkdown = blocks !== null;
      await this.#draw((blocks ?? [{ text: shown }]).flatMap((block) => (block.markup ? block : pieces(block.text))));
      // The model may need this machine's cores.
      await pause(Math.min(Math.max(30, 3 * (performance.now() - start)), 500));
    }
    this.#isBusy = false;
  }

  async #draw(blocks) {
    let due = performance.now() + FRAME_MS;
    let target = this.view.firstChild;
    for (const [i, { markup, text, isPiece }] of blocks.entries()) {
      target ??= this.view.appendChild(element("div", ""));
      if (markup !== this.#blocks[i]?.markup || text !== this.#blocks[i]?.text) {
        target.className = markup ? "" : isPiece ? "plain piece" : "plain";
        if (!markup && this.#blocks[i]?.text === undefined) target.replaceChildren(new Text());
        if (markup) patch(target, markup);
        else patchText(target.firstChild, text);
      }
      target = target.nextSibling;
      if (performance.now() < due || document.hidden) continue;
      await pause(0);
      due = performance.now() + FRAME_MS;
    }
    while (this.view.childElementCount > blocks.length) this.view.lastChild.remove();
    this.#blocks = blocks;
  }
}
