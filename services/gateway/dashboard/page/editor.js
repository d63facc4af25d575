// The form that takes a message's place while it is edited.

import { removable } from "./attachments.js";
import { button, element } from "./element.js";

// `finish` gets the new { content, attachments }, or null if the edit is cancelled.
export function editor({ role, content, attachments = [] }, finish) {
  let kept = attachments;
  const field = Object.assign(element("textarea", ""), { value: content, ariaLabel: "Edited message", rows: 4 });
  const tray = element("ul", "tray", ...attachments.map((attachment) => removable(attachment, (item) => {
    kept = kept.filter((other) => other !== attachment);
    item.remove();
    field.focus();
  })));
  const buttons = element("div", "buttons", button("Cancel", () => finish(null)), element("button", "", role === "user" ? "Save and send" : "Save"));
  const form = element("form", "editor", tray, field, buttons);
  form.onsubmit = (event) => {
    event.preventDefault();
    if (field.value.trim() || kept.length > 0) finish({ content: field.value, attachments: kept });
  };
  form.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") finish(null);
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  return form;
}
