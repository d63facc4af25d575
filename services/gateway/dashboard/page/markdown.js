// Hands texts to markdown-worker.js, one at a time, and replaces it when it takes too long.

const MOST_CHARACTERS = 500_000;
const PATIENCE_MS = 4000;
let starting = null;
let queue = Promise.resolve();

// Null if it cannot run, as in a build without the libraries.
function start() {
  return new Promise((resolve) => {
    const worker = new Worker("markdown-worker.js", { type: "module" });
    worker.onmessage = () => resolve(worker);
    worker.onerror = () => resolve(null);
  });
}

async function convert(text) {
  const worker = await (starting ??= start());
  if (!worker) return null;
  return new Promise((resolve) => {
    const timer = setTimeout(() => {
      worker.terminate();
      starting = null;
      resolve(null);
    }, PATIENCE_MS);
    worker.onmessage = ({ data: blocks }) => {
      clearTimeout(timer);
      resolve(blocks);
    };
    worker.postMessage(text);
  });
}

// A list of { markup } and { text }, or null if the text has to stay as it is. `isWanted` is asked
// when its turn comes, so that a chat which was left does not delay the next.
export async function toBlocks(text, isWanted) {
  if (text.length > MOST_CHARACTERS) return null;
  return (queue = queue.then(() => (isWanted() ? convert(text) : [])));
}

starting = start();
