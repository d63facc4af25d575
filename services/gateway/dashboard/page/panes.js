// Where the window has no room for the list or the experts beside the chat, a button shows them in
// its place. The style sheet decides where that is.

import { byId } from "./element.js";

const toggles = { list: byId("show-list"), monitor: byId("show-monitor") };

export const isTouch = () => matchMedia("(hover: none) and (pointer: coarse)").matches;

export function showPane(name) {
  document.body.dataset.pane = name;
  for (const [pane, toggle] of Object.entries(toggles)) toggle.ariaExpanded = pane === name;
}

for (const [name, toggle] of Object.entries(toggles)) {
  toggle.onclick = () => showPane(document.body.dataset.pane === name ? "chat" : name);
}

document.addEventListener("keydown", ({ key, target }) => {
  const toggle = toggles[document.body.dataset.pane];
  if (key !== "Escape" || !toggle || target.closest("dialog, input")) return;
  showPane("chat");
  toggle.focus();
});
