// The only way from markup into the page. It copies the listed elements and attributes out of an
// inert template, and changes no more than differs, so that a selection outlasts streaming.

const set = (names) => new Set(names.split(" "));
const ELEMENTS = set(
  "a blockquote br button code del div em figcaption figure h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul " +
  "svg path line math menclose mfrac mi mn mo mover mpadded mphantom mroot mrow mspace msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover semantics annotation");
const ATTRIBUTES = set(
  "align aria-hidden aria-label class data-style href rel start tabindex target title " +
  "d display encoding height mathvariant preserveAspectRatio stroke-width viewBox width x1 x2 y1 y2");
const DEEPEST = 80;

const isAllowed = ({ name, value }) => ATTRIBUTES.has(name) && (name !== "href" || /^(?:https?:\/\/|mailto:)/i.test(value));

function patchAttributes(target, source) {
  for (const name of target.getAttributeNames()) {
    if (!source.hasAttribute(name === "style" ? "data-style" : name)) target.removeAttribute(name);
  }
  for (const attribute of source.attributes) {
    const { name, value } = attribute;
    if (!isAllowed(attribute)) target.removeAttribute(name);
    else if (target.getAttribute(name) !== value) {
      target.setAttribute(name, value);
      if (name === "data-style") target.style.cssText = value;
    }
  }
}

// No language piles more than 30 marks on a letter, and a browser takes seconds over thousands.
export function patchText(target, whole) {
  const text = whole.replace(/([\p{M}\p{Cf}]{30})[\p{M}\p{Cf}]+/gu, "$1");
  if (target.data === text) return;
  const old = target.data;
  let same = 0;
  while (same < text.length && old[same] === text[same]) ++same;
  target.replaceData(same, target.length - same, text.slice(same));
}

function patchChildren(parent, sources, depth) {
  let old = parent.firstChild;
  for (const source of sources) {
    const isElement = depth < DEEPEST && ELEMENTS.has(source.localName);
    let target = old;
    old = old?.nextSibling;
    if (!target || target.localName !== (isElement ? source.localName : undefined)) {
      const made = isElement ? document.createElementNS(source.namespaceURI, source.localName) : new Text();
      if (target) target.replaceWith(made);
      else parent.append(made);
      target = made;
    }
    if (isElement) {
      patchAttributes(target, source);
      patchChildren(target, source.childNodes, depth + 1);
    } else {
      patchText(target, source.textContent);
    }
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

export function patch(target, markup) {
  const template = Object.assign(document.createElement("template"), { innerHTML: markup });
  patchChildren(target, template.content.childNodes, 0);
}
