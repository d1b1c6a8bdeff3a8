// Makes elements. A child that is a string stays text.

export function element(name, attributes = {}, ...children) {
  const made = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "onclick") made.addEventListener("click", value);
    else if (value !== false && value !== undefined) made.setAttribute(key, value);
  }
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export function muted(...children) {
  return element("span", { class: "wb-muted" }, ...children);
}

export function link(text, onclick, title) {
  return element("button", { class: "wb-link", onclick, title }, text);
}
