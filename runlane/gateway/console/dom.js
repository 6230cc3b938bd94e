// Builds elements. Strings only ever become text nodes, so users' and models' text stays text.

/** `h("a.quiet", {href}, "text")`; the properties are optional, and empty children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Shows items in a container. Unchanged ones keep their node, and so their focus, selection and input. */
export function keptList(container, render, whenEmpty) {
  let nodes = new Map();
  return (items) => {
    const keyed = items.map((item) => [JSON.stringify(item), item]);
    nodes = new Map(keyed.map(([key, item]) => [key, nodes.get(key) ?? render(item)]));
    const wanted = items.length ? [...nodes.values()] : [whenEmpty];
    for (const child of [...container.children]) if (!wanted.includes(child)) child.remove();
    wanted.forEach((node, index) => {
      if (container.children[index] !== node) container.insertBefore(node, container.children[index] ?? null);
    });
  };
}

export function table(headings, renderRow, emptyText) {
  const body = h("tbody");
  return {
    node: h(".scrolls", h("table", h("thead", h("tr", headings.map((each) => h("th", each)))), body)),
    show: keptList(body, renderRow, h("tr", h("td.empty", { colSpan: headings.length }, emptyText))),
  };
}

export const cells = (...contents) => contents.map((each) => h("td", [each]));
export const card = (title, ...children) => h("section.card", h("h2", title), children);
export const badge = (state, text = state) => h(`span.badge.${state}`, text);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const shortId = (id) => (id.length > 20 ? id.slice(0, 8) : id);

export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString([], { hourCycle: "h23" }) : date.toLocaleString();
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

let noticeTimer;

export function notify(text, isError = false) {
  const notice = fill(document.getElementById("notice"), text);
  notice.className = isError ? "error" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(notice), 8000);
}

/** A button that is disabled while its action runs, and reports the action's failure. */
export function button(selector, label, action) {
  const onclick = async (event) => {
    event.preventDefault();
    node.disabled = true;
    try {
      await action();
    } catch (error) {
      notify(error.message, true);
    }
    node.disabled = false;
  };
  const node = h(`button${selector}`, { onclick }, label);
  return node;
}
