// One line above the conversation, for what went wrong or needs knowing.

import { byId, element, iconButton } from "./element.js";

export const dismiss = () => byId("notice").replaceChildren();

export function notify(text) {
  if (byId("notice").textContent === text) return;
  const close = iconButton("close", "Dismiss", () => {
    dismiss();
    byId("prompt").focus();
  });
  byId("notice").replaceChildren(element("span", "", text), close);
}
