// Building and updating elements. Strings only ever become text nodes, so no name can be markup.

const SVG = "http://www.w3.org/2000/svg";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const byId = (id) => document.getElementById(id);

export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS(SVG, tag), attributes, children);
}

/** Gives `parent` these children, changing only what differs, so that selections survive. */
export function update(parent, children) {
  children.forEach((wanted, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(wanted);
    else if (present.nodeName !== wanted.nodeName) present.replaceWith(wanted);
    else if (!present.isEqualNode(wanted)) amend(present, wanted);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function amend(present, wanted) {
  if (wanted.nodeType === Node.TEXT_NODE) {
    present.data = wanted.data;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) present.setAttribute(name, value);
  update(present, [...wanted.childNodes]);
}
