// Finds TeX in Markdown, as extensions of marked: $…$, $$…$$, \(…\) and \[…\].

const DISPLAY = /^(?:\$\$((?:(?!\n\n|\$\$)[^`])+)\$\$|\\\[((?:(?!\n\n|\\\])[^`])+)\\\])/;
const PARENTHESES = /^\\\(([^`]+?)\\\)/;
// What follows the second dollar tells "$5-$10" and "$HOME/$USER" from a formula.
const DOLLARS = /^\$((?:\\.|[^\\$`\n])+)\$(?![\d$A-Z_{(]|\.\d)/;
const DISPLAY_START = /\n {0,3}(?:\$\$|\\\[)/g;

// Whether what stands between two dollar signs is a formula, and not the words between two prices.
function isFormula(tex) {
  const isPadded = tex.startsWith(" ");
  if (isPadded !== tex.endsWith(" ") || !tex.trim()) return false;
  if (tex.includes("\\")) return true;
  if (/^[\d,.]+[kmb]?[-–,/(*]+$/i.test(tex)) return false;
  const hasWords = /\s[a-z]{2,}[\s,.]/i.test(tex) && !/[=^_]/.test(tex);
  if (isPadded) return !hasWords && /[a-z=^_]/i.test(tex);
  return !(hasWords && /^\d/.test(tex));
}

function display(source) {
  const [raw, dollars, brackets] = DISPLAY.exec(source) ?? [];
  return raw && { type: "formula", raw, tex: dollars ?? brackets, isDisplay: true };
}

function inline(source) {
  const dollars = DOLLARS.exec(source);
  const match = dollars && isFormula(dollars[1]) ? dollars : PARENTHESES.exec(source);
  return match ? { type: "formula", raw: match[0], tex: match[1], isDisplay: false } : display(source);
}

// A formula on lines of its own, which may look like a list or a heading's underline.
function block(source) {
  const indent = /^ {0,3}/.exec(source)[0];
  const token = display(source.slice(indent.length));
  const end = token && /^ *(?:\n|$)/.exec(source.slice(indent.length + token.raw.length));
  return end ? { ...token, raw: indent + token.raw + end[0] } : undefined;
}

// Where such a formula interrupts the paragraph that starts `source`.
function blockStart(source) {
  const [paragraph] = source.split("\n\n", 1);
  for (const { index } of paragraph.matchAll(DISPLAY_START)) if (block(paragraph.slice(index + 1))) return index + 1;
  return undefined;
}

// `render` turns a token, { raw, tex, isDisplay }, into markup.
export const mathematics = (render) => ({
  extensions: [
    { name: "formula", level: "inline", start: (source) => source.search(/\$|\\[([]/), tokenizer: inline, renderer: render },
    { name: "displayedFormula", level: "block", start: blockStart, tokenizer: block },
  ],
  // False leaves the matter to marked.
  tokenizer: { lheading: (source) => (blockStart(source) === undefined ? false : undefined) },
});
