// Copies text, and says so on the button that asked.

import { element } from "./element.js";
import { notify } from "./notice.js";

// Plain HTTP from another machine has no navigator.clipboard.
function copyBySelection(text) {
  const field = Object.assign(element("textarea", "unseen"), { value: text, readOnly: true });
  document.body.append(field);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  if (!isCopied) throw new Error("the browser refused");
}

export async function copy(text, source) {
  try {
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else copyBySelection(text);
    source.focus();
    source.classList.add("copied");
    setTimeout(() => source.classList.remove("copied"), 1500);
  } catch (error) {
    notify(`Nothing was copied: ${error.message}.`);
  }
}
