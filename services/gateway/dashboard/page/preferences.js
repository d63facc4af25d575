// What the browser remembers besides the chats. Each has a key of its own, so that tabs do not undo
// each other's. One that cannot be stored lasts as long as the tab.

import { notify } from "./notice.js";

const unstored = new Map();

export function recall(name) {
  try {
    return unstored.get(name) ?? localStorage.getItem(`larder.${name}`) ?? "";
  } catch {
    return "";
  }
}

export function remember(name, text) {
  try {
    localStorage.setItem(`larder.${name}`, text);
    unstored.delete(name);
  } catch {
    unstored.set(name, text);
    notify("The browser cannot store this setting, so it lasts until the tab is closed.");
  }
}

export const defaultSystemPrompt = () => recall("system");
