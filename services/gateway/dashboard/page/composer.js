// The box in which a message is written.

import { answer } from "./answer.js";
import { allAreAttached, hasAttachments, takeAttachments } from "./attachments.js";
import { addMessage } from "./chat.js";
import { answering, current, onChange } from "./chats.js";
import { byId } from "./element.js";
import { isTouch } from "./panes.js";
import { follow } from "./scroll.js";

const [form, prompt, send, stop] = ["composer", "prompt", "send", "stop"].map(byId);

form.onsubmit = async (event) => {
  event.preventDefault();
  // A question must not go without the file that it asks about.
  if (!(await allAreAttached()) || answering.has(current)) return;
  const content = prompt.value;
  if (!content.trim() && !hasAttachments()) return;
  prompt.value = "";
  if (!isTouch()) prompt.focus();
  answer(current, addMessage(current, { parent: current.leaf, role: "user", content, attachments: takeAttachments() }));
  follow();
};

prompt.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") answering.get(current)?.abort();
  // A touch keyboard has no Shift+Enter, so there Enter starts a line.
  if (event.key !== "Enter" || event.shiftKey || isTouch()) return;
  event.preventDefault();
  form.requestSubmit();
};

stop.onclick = () => answering.get(current)?.abort();

onChange(() => {
  if (document.activeElement === stop && !answering.has(current)) prompt.focus();
  send.hidden = answering.has(current);
  stop.hidden = !send.hidden;
});
