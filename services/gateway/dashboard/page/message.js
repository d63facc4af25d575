// One message on the page, with its buttons.

import { answer } from "./answer.js";
import { preview } from "./attachments.js";
import { addMessage, newestLeaf, versions } from "./chat.js";
import { answering, current, save } from "./chats.js";
import { copy } from "./clipboard.js";
import { editor } from "./editor.js";
import { byId, element, iconButton, setText } from "./element.js";
import { Fold } from "./fold.js";
import { Prose } from "./prose.js";
import { follow } from "./scroll.js";
import { modelName } from "./words.js";

function describe({ model, note, content, isFailed, isUnfinished }, isLive) {
  if (isFailed) return content ? note : `${note}\nThe chat goes on without this question.`;
  if (isLive) return note;
  return [model && modelName(model), isUnfinished ? "Unfinished." : note].filter(Boolean).join(" · ");
}

// It shows the message at `index` of whichever chat is current.
export class MessageView {
  #index;
  #reasoning = new Fold("reasoning", true);
  #note = element("p", "note");
  #position = element("span", "");
  #previous = iconButton("left", "Previous version", () => this.#turn(-1));
  #next = iconButton("right", "Next version", () => this.#turn(1));
  #versions = element("span", "versions", this.#previous, this.#position, this.#next);
  #edit = iconButton("edit", "Edit", () => this.#startEditing());
  #again = iconButton("again", "Regenerate", () => this.#regenerate());
  #prose;
  #body;
  #bar;

  constructor(index) {
    this.#index = index;
    const { role, attachments = [] } = this.#message;
    const copier = iconButton("copy", "Copy message", () => copy(this.#message.content, copier));
    this.#prose = new Prose(role === "assistant");
    this.#again.hidden = role !== "assistant";
    this.#body = element("div", "body", element("div", "attached", ...attachments.map(preview)), this.#reasoning.view, this.#prose.view);
    this.#bar = element("div", "bar", element("div", "actions", this.#versions, copier, this.#edit, this.#again), this.#note);
    this.view = Object.assign(element("article", role, this.#body, this.#bar), { ariaLabel: role === "user" ? "You" : "Answer" });
  }

  get #message() {
    return current.messages[this.#index];
  }

  update() {
    const message = this.#message;
    const isBusy = answering.has(current);
    const isLive = isBusy && this.#index === current.leaf;
    const all = versions(current, this.#index);
    this.view.classList.toggle("live", isLive);
    this.#reasoning.show(isLive && !message.content ? "Thinking…" : "Reasoning", message.reasoning ?? "");
    this.#prose.show(message.content);
    setText(this.#note, describe(message, isLive));
    this.#note.classList.toggle("failed", Boolean(message.isFailed));
    setText(this.#position, `${all.indexOf(this.#index) + 1} / ${all.length}`);
    this.#versions.hidden = all.length === 1;
    this.#edit.disabled = this.#again.disabled = isBusy;
    this.#previous.disabled = isBusy || this.#index === all[0];
    this.#next.disabled = isBusy || this.#index === all.at(-1);
  }

  #turn(step) {
    const all = versions(current, this.#index);
    const place = [...this.view.parentNode.children].indexOf(this.view);
    current.leaf = newestLeaf(current, all[all.indexOf(this.#index) + step]);
    save(current);
    // Another view has taken this one's place, and takes the focus too.
    const arrows = [...(byId("messages").children[place]?.querySelectorAll(".versions button:enabled") ?? [])];
    arrows.at(step < 0 ? 0 : -1)?.focus();
  }

  #regenerate() {
    answer(current, this.#message.parent);
    follow();
    byId("prompt").focus();
  }

  #startEditing() {
    const { parent, role, reasoning } = this.#message;
    const form = editor(this.#message, (edited) => {
      if (edited && answering.has(current)) return;
      form.remove();
      this.#body.hidden = this.#bar.hidden = false;
      (edited ? byId("prompt") : this.#edit).focus();
      if (!edited) return;
      if (role === "user") {
        answer(current, addMessage(current, { parent, role, ...edited }));
        follow();
      } else {
        addMessage(current, { parent, role, content: edited.content, reasoning, note: "Edited." });
        save(current);
      }
    });
    this.#body.hidden = this.#bar.hidden = true;
    this.view.append(form);
    form.querySelector("textarea").focus();
  }
}
