// Keeps the page up to date. It asks for its own address again and again, and changes only what differs, so
// that focus, open rows and half-filled forms stay as they are.
// @ts-check
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />
"use strict";

const PERIOD_MS = 600;
const TIMEOUT_MS = 15000;

let version = document.body.dataset.version;
let isLeaving = false;

// The content security policy forbids style attributes, but lets a script set the same.
function applyStyles() {
  for (const element of document.querySelectorAll("[data-style]")) {
    if (element instanceof HTMLElement || element instanceof SVGElement) {
      element.style.cssText = element.dataset.style ?? "";
    }
  }
}

// A form for another action is another element, so that a key press never lands on a button that has changed.
/** @type {(old: Node, fresh: Node) => boolean} */
function isSame(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return false;
  if (!(old instanceof Element && fresh instanceof Element)) return true;
  return ["id", "action"].every((name) => old.getAttribute(name) === fresh.getAttribute(name));
}

/** @type {(old: Node, fresh: Node) => void} */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const id = child instanceof Element ? child.id : "";
    const match = id ? [...old.children].find((it) => it.id === id) : place;
    if (!match || !isSame(match, child)) {
      old.insertBefore(child, place);
      continue;
    }
    // Moving an element would take the focus from it, so what stands before it goes instead.
    while (place && place !== match) place = remove(place);
    update(match, child);
    place = match.nextSibling;
  }
  while (place) place = remove(place);
}

/** @type {(node: ChildNode) => ChildNode | null} */
function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @type {(why: string) => void} */
function showLost(why) {
  const banner = document.getElementById("lost");
  if (!banner?.firstChild) return;
  if (banner.firstChild.textContent !== why) banner.firstChild.textContent = why;
  banner.hidden = !why;
  document.body.classList.toggle("lost", Boolean(why));
}

async function refresh() {
  const headers = { "X-Console-Poll": "1", ...(version && { "If-None-Match": version }) };
  const reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.status === 401) return showLost("Your login has ended, so this page is stale. Load it again to log in.");
  if (reply.status >= 500) return showLost("The console cannot answer, so this page is stale. It keeps trying.");
  showLost("");
  if (reply.status === 304) return;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const source = fresh.getElementById(part.id);
    if (source) update(part, source);
  }
  version = fresh.body.dataset.version;
  applyStyles();
}

async function follow() {
  if (!document.hidden) {
    await refresh().catch(() => {
      if (!isLeaving) showLost("The console cannot be reached, so this page is stale. It keeps trying.");
    });
  }
  setTimeout(follow, PERIOD_MS);
}

addEventListener("beforeunload", () => (isLeaving = true));
addEventListener("pageshow", () => (isLeaving = false));
addEventListener("change", ({ target }) => {
  const form = target instanceof Element && target.closest("[data-submit-on-change]");
  if (form instanceof HTMLFormElement) form.requestSubmit();
});
addEventListener("keydown", (event) => {
  const find = document.getElementById("find");
  const isTyping = event.target instanceof Element && event.target.matches("input, select");
  if (event.key === "/" && find && !isTyping) {
    event.preventDefault();
    find.focus();
  }
});

applyStyles();
if (version !== undefined) setTimeout(follow, PERIOD_MS);
