// Making elements and wording figures. Whatever comes from the server becomes a text node.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// Children that are false or empty are left out.
function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Changes only what differs, so that focus, a selection and a screen reader's place outlast it.
function show(parent, ...children) {
  const wanted = [...html("div", {}, ...children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (!present.isEqualNode(node)) update(present, node);
  });
}

function update(present, wanted) {
  if (present.nodeType === Node.TEXT_NODE) {
    present.data = wanted.data;
    return;
  }
  for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // Whether details are open is the reader's choice.
    if (name === "open" || value === present.getAttribute(name)) continue;
    if (value === null) present.removeAttribute(name);
    else present.setAttribute(name, value);
  }
  show(present, ...wanted.childNodes);
}

// As the command line writes them.
function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.length; ++unit) bytes /= 1024;
  return `${Number((Math.round(bytes * 100) / 100).toPrecision(4))}\u00a0${units[unit]}`;
}

function formatNumber(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatAge(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (seconds === 0) return "now";
  const minutes = seconds >= 60 ? `${Math.floor(seconds / 60)} min ` : "";
  return `${minutes}${seconds % 60 ? `${seconds % 60} s ` : ""}ago`;
}

// A line breaks between facts rather than within one.
function joinFacts(...facts) {
  const last = facts.length - 1;
  return facts.flatMap((fact, index) => [html("span", { class: "fact" }, fact, index < last && " ·"), " "]);
}
