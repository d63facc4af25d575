// The current chat's messages. Of a long chat, only the last are drawn until more are asked for.

import { branch } from "./chat.js";
import { answering, current, onChange } from "./chats.js";
import { byId, setChildren } from "./element.js";
import { Fold } from "./fold.js";
import { MessageView } from "./message.js";
import { follow } from "./scroll.js";

const PAGE_MESSAGES = 60;
const [log, earlier, welcome] = ["messages", "earlier", "welcome"].map(byId);
const system = new Fold("system", false);
let views = new Map(); // by the message's index
let shown = null;
let shownId = null;
let first = 0; // of the branch's messages, the first that is drawn
let length = 0; // of the branch

function draw() {
  const indices = branch(current);
  // A chat that another tab has added to is a new object, and one that became a copy has a new id.
  if (current !== shown && current.id !== shownId) {
    views = new Map();
    first = Infinity;
    follow();
  }
  [shown, shownId] = [current, current.id];
  if (indices.length > length + PAGE_MESSAGES) first = Infinity; // another version, and a long one
  length = indices.length;
  first = Math.min(first, Math.max(0, indices.length - PAGE_MESSAGES));
  views = new Map(indices.slice(first).map((i) => [i, views.get(i) ?? new MessageView(i)]));
  setChildren(log, [...views.values()].map(({ view }) => view));
  for (const view of [...views.values()].reverse()) view.update(); // the last is in sight
  system.show("System prompt", current.system);
  log.ariaBusy = answering.has(current);
  earlier.hidden = first === 0;
  welcome.hidden = indices.length > 0;
  document.title = current.title ? `${current.title} · Larder` : "Larder";
}

earlier.onclick = () => {
  first = Math.max(0, first - PAGE_MESSAGES);
  draw();
};
earlier.before(system.view);
onChange(draw);
draw();
