// Turns Markdown into a list of blocks of markup. It is a worker because the libraries can take
// minutes over a few crafted lines, and only a worker can be stopped.

import "./lib/highlight.js/highlight.min.js";
import "./lib/katex/katex.min.js";
import "./lib/marked/marked.min.js";
import { mathematics } from "./mathematics.js";

const { hljs, katex, marked } = self;
const MOST_HIGHLIGHTED_CHARACTERS = 60_000;
const MOST_FORMULA_CHARACTERS = 4000;
const MOST_BLOCK_TAGS = 40_000;
const MOST_BLOCK_CHARACTERS = 100_000;
const MOST_LINE_CHARACTERS = 20_000;
const MOST_TAGS = 300_000;

const escaped = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

// A streamed answer comes again and again, a little longer. Only the last run's results are kept.
let [known, used] = [new Map(), new Map()];
function remembered(key, make) {
  if (!used.has(key)) used.set(key, known.get(key) ?? make());
  return used.get(key);
}

function formula({ raw, tex, isDisplay }) {
  // Before KaTeX 0.16.10, macros that double each other could take all the tab's memory.
  if (tex.length > MOST_FORMULA_CHARACTERS || /\\[ex]def/.test(tex)) return escaped(raw);
  return remembered(raw, () => {
    try {
      const markup = katex.renderToString(tex, { displayMode: isDisplay, strict: false, trust: false, maxSize: 20 });
      // The page's policy forbids style attributes in markup, so patch.js sets them.
      return markup.replaceAll(' style="', ' data-style="');
    } catch {
      return escaped(raw);
    }
  });
}

function code(text, info) {
  const language = /^[\w+#.-]{0,24}/.exec(info ?? "")[0];
  const isKnown = text.length <= MOST_HIGHLIGHTED_CHARACTERS && hljs.getLanguage(language);
  const markup = isKnown ? remembered(`${language}\n${text}`, () => hljs.highlight(language, text, true).value) : escaped(text);
  const caption = `<figcaption><span>${language}</span><button class="copy" aria-label="Copy code">Copy</button></figcaption>`;
  return `<figure>${caption}<pre tabindex="0"><code>${markup}</code></pre></figure>`;
}

// `label` is markup. The title shows where the link really leads.
function link(address, label) {
  if (!/^(?:https?:\/\/|mailto:)/i.test(address)) return label;
  const quoted = escaped(address.replaceAll("&amp;", "&"));
  return `<a href="${quoted}" title="${quoted}" target="_blank" rel="noopener noreferrer">${label}</a>`;
}

hljs.configure({ hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true });
marked.use(mathematics(formula));
marked.use({
  breaks: true,
  headerIds: false,
  mangle: false,
  tokenizer: { html: () => undefined, tag: () => undefined }, // so HTML is text like any other
  renderer: {
    code,
    link: (address, _, label) => link(address, label),
    // Loading an image would tell its host whatever the model put in the address.
    image: (address, _, label) => link(address, `[image${label ? `: ${label}` : ""}]`),
    checkbox: (isChecked) => (isChecked ? "☑ " : "☐ "),
    table: (head, body) => `<div class="table" tabindex="0"><table><thead>${head}</thead><tbody>${body}</tbody></table></div>`,
  },
});

const isModest = (raw) => raw.length <= MOST_BLOCK_CHARACTERS && raw.split("\n").every((line) => line.length <= MOST_LINE_CHARACTERS);

// Each is { markup }, or { text } if a browser would take too long to lay it out.
function blocksOf(text) {
  let room = MOST_TAGS;
  const blocks = [];
  for (const token of marked.lexer(text, marked.defaults)) {
    const markup = room > 0 && isModest(token.raw) ? marked.parser([token], marked.defaults) : null;
    const tags = markup?.split("<").length ?? Infinity;
    if (tags <= MOST_BLOCK_TAGS) {
      room -= tags + 20; // for the block itself
      if (markup) blocks.push({ markup });
    } else if (blocks.at(-1)?.text) {
      blocks.at(-1).text += token.raw;
    } else {
      blocks.push({ text: token.raw });
    }
  }
  return blocks;
}

self.onmessage = ({ data: text }) => {
  [known, used] = [used, new Map()];
  try {
    postMessage(blocksOf(text));
  } catch {
    postMessage(null); // such as quotes that nest deeper than the stack
  }
};
postMessage("ready");
