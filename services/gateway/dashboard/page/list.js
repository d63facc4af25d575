// The list of chats, in which they are found, opened, renamed and deleted.

import { LONGEST_TITLE } from "./chat.js";
import { current, deleteChat, isRefused, listed, onChange, openChat, renameChat, startChat } from "./chats.js";
import { button, byId, element, iconButton, setChildren, setText } from "./element.js";
import { isTouch, showPane } from "./panes.js";
import { number } from "./words.js";

const MOST_ROWS = 300;
const [list, search, question, prompt] = ["chats", "search", "confirm", "prompt"].map(byId);
let rows = new Map(); // by the chat's id

function goToChat() {
  showPane("chat");
  if (!isTouch()) prompt.focus(); // a touch keyboard would cover the chat
}

function startRenaming(id, row, opener) {
  const field = Object.assign(element("input", ""), { value: opener.textContent, maxLength: LONGEST_TITLE, ariaLabel: "Title" });
  const finish = (isKept) => {
    field.onblur = null;
    if (isKept && field.value.trim()) renameChat(id, field.value);
    field.remove();
  };
  field.onblur = () => finish(true);
  field.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    finish(event.key === "Enter");
    opener.focus();
  };
  row.append(field);
  field.focus();
  field.select();
}

function askToDelete(id, title) {
  setText(byId("doomed"), title);
  question.returnValue = "";
  question.onclose = async () => {
    if (question.returnValue !== "delete") return;
    await deleteChat(id);
    byId("new").focus();
  };
  question.showModal();
}

function makeRow(id) {
  const opener = button("", () => openChat(id).then(goToChat), "open");
  const row = element("li", "", opener, element("span", "unsaved", "not saved"));
  row.append(iconButton("edit", "Rename", () => startRenaming(id, row, opener)), iconButton("delete", "Delete", () => askToDelete(id, opener.textContent)));
  return row;
}

function draw() {
  const sought = search.value.trim().toLowerCase();
  const found = listed().filter(({ title }) => title.toLowerCase().includes(sought));
  rows = new Map(found.slice(0, MOST_ROWS).map(({ id, title }) => {
    const row = rows.get(id) ?? makeRow(id);
    const [opener, unsaved, rename, erase] = row.children;
    if (opener.title !== title) {
      opener.textContent = opener.title = title;
      [rename.ariaLabel, erase.ariaLabel] = [`Rename ${title}`, `Delete ${title}`];
    }
    opener.ariaCurrent = id === current.id;
    unsaved.hidden = !isRefused(id);
    return [id, row];
  }));
  setChildren(list, [...rows.values()]);
  const rest = found.length > MOST_ROWS ? `Search to find ${number(found.length - MOST_ROWS)} older chats.` : "";
  setText(byId("more"), found.length > 0 ? rest : sought ? "No title has that." : "Your chats are kept in this browser.");
}

search.oninput = draw;
byId("new").onclick = () => {
  startChat();
  goToChat();
};
onChange(draw);
