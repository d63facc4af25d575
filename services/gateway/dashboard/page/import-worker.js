// Reads an exported file, away from the page, which a huge one would hold up.

import { fromJson } from "./archive.js";

self.onmessage = async ({ data: file }) => {
  try {
    postMessage({ chats: fromJson(await file.text()) });
  } catch (error) {
    postMessage({ fault: error.message });
  }
};
