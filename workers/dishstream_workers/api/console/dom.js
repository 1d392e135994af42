// DOM helpers. They create nodes and never parse markup, which prevents HTML injection.

export const findElement = (selector, root = document) => root.querySelector(selector);

/** `createElement("p.note.error", { title: "…" }, child, …)`. Omits children that are null, false or "". */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return setChildren(node, ...children);
}

export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** Wraps untrusted text in <bdi>, so that right-to-left text cannot reorder the surrounding words. */
export const isolateText = (text) => createElement("bdi", text);

export const renderError = (error) => createElement("p.note.error", { role: "alert" }, error.message);

export const renderButton = (selector, onclick, ...label) =>
  createElement(selector, { type: "button", onclick }, label);

/** `rows` is a list of rows, each a list of cells. On a narrow screen, each cell shows its heading. */
export function renderTable(headings, rows) {
  const renderCell = (cell, index) => {
    const node = createElement("td", createElement("div", cell));
    node.dataset.heading = headings[index];
    return node;
  };
  return createElement(
    "table.data-table",
    createElement(
      "thead",
      createElement(
        "tr",
        headings.map((heading) => createElement("th", heading)),
      ),
    ),
    createElement(
      "tbody",
      rows.map((cells) => createElement("tr", cells.map(renderCell))),
    ),
  );
}

/** Calls `render` only if `data` has changed, so that polling preserves focus and selection in `node`. */
export function renderIfChanged(node, data, render) {
  const renderKey = JSON.stringify(data);
  if (node.renderKey !== renderKey) setChildren(Object.assign(node, { renderKey }), render(data));
}

export function setNote(node, text) {
  node.hidden = !text;
  if (node.textContent !== (text ?? "")) node.textContent = text ?? "";
}

/** Reconciles `list` with `items` by key. Reused nodes keep their focus, selection and expanded state. */
export function syncList(list, items, getKey, renderItem) {
  const itemsByKey = new Map(items.map((item) => [getKey(item), item]));
  const nodesByKey = new Map();
  for (const node of [...list.children]) {
    if (itemsByKey.has(node.listKey)) nodesByKey.set(node.listKey, node);
    else node.remove();
  }
  [...itemsByKey].forEach(([key, item], index) => {
    const node = nodesByKey.get(key) ?? Object.assign(renderItem(item), { listKey: key });
    if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
  });
}
