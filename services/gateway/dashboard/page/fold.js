// A text that is folded away, and laid out only once it is opened.

import { element, setText } from "./element.js";
import { Prose } from "./prose.js";

export class Fold {
  #text = "";

  constructor(className, isMarkdown) {
    this.summary = element("summary", "");
    this.prose = new Prose(isMarkdown);
    this.view = element("details", className, this.summary, this.prose.view);
    this.view.ontoggle = () => this.prose.show(this.#text);
  }

  show(label, text) {
    this.#text = text;
    this.view.hidden = !text;
    setText(this.summary, label);
    if (this.view.open) this.prose.show(text);
  }
}
