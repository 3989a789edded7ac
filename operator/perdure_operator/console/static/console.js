// Keeps a page up to date by fetching it again and changing only what differs. Every page works without this.

const SHORTEST_PAUSE_MS = 1500;
const PAUSE_PER_MS_OF_WORK = 20; // So that an open page takes at most a twentieth of the server's time.

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
let isPaused = false;

function isSame(node, other) {
  return node.nodeName === other.nodeName && node.dataset?.key === other.dataset?.key;
}

function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.hasAttribute("data-still")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue; // The reader decides that.
    const value = fresh.getAttribute(name);
    if (value === null) node.removeAttribute(name);
    else if (value !== node.getAttribute(name)) node.setAttribute(name, value);
  }
  // Nodes that stay are never moved, since that would take their focus and selection away.
  let cursor = node.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = cursor;
    while (match && !isSame(match, child)) match = child.dataset?.key === undefined ? null : match.nextSibling;
    if (match) {
      while (cursor !== match) cursor = drop(cursor);
      cursor = match.nextSibling;
      morph(match, child);
    } else {
      node.insertBefore(child, cursor);
    }
  }
  while (cursor) cursor = drop(cursor);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(state) {
  pulse.textContent = state;
  pulse.dataset.state = state;
}

async function refresh() {
  try {
    const response = await fetch(location.href);
    if (response.status >= 500) return show("Reconnecting");
    if (!response.ok) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (isPaused) return;
    morph(main, page.querySelector("main"));
    show("Live");
  } catch {
    show("Reconnecting");
  }
}

async function follow() {
  let workMs = 0;
  pulse.hidden = false;
  while (main.hasAttribute("data-live")) {
    await new Promise((wake) => setTimeout(wake, Math.max(SHORTEST_PAUSE_MS, Math.min(workMs, 1000) * PAUSE_PER_MS_OF_WORK)));
    // Rows must not move under a pointer that is pressed, or text under a selection.
    if (isPaused || document.hidden || !getSelection().isCollapsed || main.matches(":active")) continue;
    const began = performance.now();
    await refresh();
    workMs = performance.now() - began;
  }
  pulse.hidden = true;
}

pulse.addEventListener("click", () => {
  isPaused = !isPaused;
  show(isPaused ? "Paused" : "Live");
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

const address = new URL(location);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done"); // A link that is shared should not announce the action again.
  history.replaceState(null, "", address);
}

follow();
