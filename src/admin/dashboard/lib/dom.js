// Views are functions from state to a tree of `h(…)`. Drawing changes only what differs from the
// page, so focus, selections and scroll positions outlast each refresh. A string always becomes a
// text node: nothing here can turn a table's name into markup.

/** @typedef {Record<string, unknown> & {key?: string, class?: string}} Props */
/** @typedef {{tag: string, props: Props, children: (View | string)[]}} View */
/** @typedef {View | string | number | false | null | undefined} Item */
/** @typedef {Item | (Item | (Item | Item[])[])[]} Content */

const SVG = "http://www.w3.org/2000/svg";
/** What the user can change, so that the attribute no longer says how things stand. */
const LIVE = new Set(["value", "checked", "indeterminate"]);

/** @type {WeakMap<Node, {identity: string, props: Props}>} */
const drawn = new WeakMap();
/** @type {() => Content} */
let root = () => null;
let isDue = false;

/**
 * Siblings of one tag and first class are told apart by `key`, or else by their order.
 * @param {string} tag
 * @param {Props} props Attributes, and handlers such as `onclick`, after which the page is drawn.
 * @param {...Content} content
 * @returns {View}
 */
export function h(tag, props = {}, ...content) {
  const children = content
    .flat(3)
    .map((item) => (typeof item === "number" ? String(item) : item))
    .filter((item) => !!item);
  return { tag, props, children: /** @type {(View | string)[]} */ (children) };
}

/** @param {() => Content} view The whole page. */
export function mount(view) {
  root = view;
  draw();
}

/** Draws the page once the running code is done. */
export function redraw() {
  if (!isDue) queueMicrotask(draw);
  isDue = true;
}

export function draw() {
  isDue = false;
  patchChildren(document.body, h("body", {}, root()).children);
}

/**
 * @param {Element} parent
 * @param {(View | string)[]} views
 */
function patchChildren(parent, views) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  const identities = views.map((view) => {
    const kind =
      typeof view === "string"
        ? ""
        : `${view.tag} ${view.props.key ?? view.props.class?.split(" ")[0]}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return `${seen.get(kind)} ${kind}`;
  });

  // What is gone goes first, so that what stays need not move: moving takes the focus away.
  const wanted = new Set(identities);
  /** @type {Map<string, Node>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity ?? "";
    if (wanted.has(identity)) kept.set(identity, node);
    else node.remove();
  }

  /** @type {Node | null} */
  let next = parent.firstChild;
  views.forEach((view, place) => {
    const identity = identities[place];
    const node = kept.get(identity) ?? create(parent, view);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof view !== "string") patch(/** @type {Element} */ (node), view);
    else if (node.nodeValue !== view) node.nodeValue = view;
    drawn.set(node, { identity, props: typeof view === "string" ? {} : view.props });
  });
}

/**
 * @param {Element} parent
 * @param {View | string} view
 * @returns {Node}
 */
function create(parent, view) {
  if (typeof view === "string") return document.createTextNode(view);
  const isSvg = view.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

/**
 * @param {Element} element
 * @param {View} view
 */
function patch(element, { props, children }) {
  const old = drawn.get(element)?.props ?? {};
  patchChildren(element, children);
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (name.startsWith("on")) {
      if (!(name in old)) element.addEventListener(name.slice(2), dispatch);
    } else if (LIVE.has(name) && element.matches("input, select")) {
      if (Reflect.get(element, name) !== value) Reflect.set(element, name, value);
    } else if (name !== "key" && value !== old[name]) {
      const isAbsent = value == null || (value === false && !name.startsWith("aria-"));
      if (isAbsent) element.removeAttribute(name);
      else element.setAttribute(name, String(value));
    }
  }
}

/** @param {Event} event */
function dispatch(event) {
  const handler = drawn.get(/** @type {Node} */ (event.currentTarget))?.props[`on${event.type}`];
  if (typeof handler === "function") Promise.resolve(handler(event)).finally(redraw);
  redraw();
}
