// Makes elements. Strings among the children become text nodes, and never markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function button(label, act, className = "quiet") {
  return Object.assign(element("button", className, label), { type: "button", onclick: act });
}

// `icon` names a symbol in index.html.
export function iconButton(icon, label, act) {
  const picture = document.createElementNS(SVG, "svg");
  picture.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#${icon}-icon`);
  const made = Object.assign(button(picture, act, "icon"), { title: label });
  made.setAttribute("aria-label", label);
  return made;
}

// Leaves equal text alone, and with it the selection and a screen reader's peace.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// Like replaceChildren, but a child that stays is not taken out, which would cost it the focus.
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
