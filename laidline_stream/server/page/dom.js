// Draws by changing only what differs, so that focus and selections outlive each refresh.
// Call ids and file names come from strangers: a string only ever becomes a text node.

export const $ = (selector) => document.querySelector(selector);

const SVG_TAGS = new Set(["svg", "path"]);
const drawn = new WeakMap(); // element -> the description that it shows

const kept = (children) => children.flat(Infinity).filter(Boolean);
const identity = (item) => (item?.tag ? `${item.tag} ${item.props.key ?? item.classes}` : "text");

/** Describes an element, as in `h("a.button", { href }, "Older")`. Falsy children are left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const props = rest[0]?.constructor === Object && !rest[0].tag ? rest.shift() : {};
  return { tag, classes, props: { class: classes.join(" ") || null, ...props }, children: rest };
}

function create({ tag }) {
  if (!tag) return new Text();
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function update(node, item) {
  if (!item.tag) return write(node, String(item));
  const old = drawn.get(node)?.props ?? {};
  for (const name of Object.keys({ ...old, ...item.props })) {
    const value = item.props[name];
    if (name === "key" || value === old[name]) continue;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") node.style.cssText = value; // the security policy forbids the attribute
    else if (value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  drawn.set(node, item);
  draw(node, item.children);
}

export function draw(parent, ...children) {
  const items = kept(children);
  const spare = Map.groupBy([...parent.childNodes], (node) => identity(drawn.get(node)));
  const nodes = items.map((item) => spare.get(identity(item))?.shift() ?? create(item));
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  let place = parent.firstChild;
  nodes.forEach((node, n) => {
    update(node, items[n]);
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  });
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true }); // moving a node blurs it
}
