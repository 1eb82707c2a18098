// What the page's parts share. Names come from users' files, so they only ever become text nodes, and never markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

/** An attribute that is a function listens for that event. */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child !== false) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

/** Buttons of which one is pressed. The keyboard's focus stays among them when they are drawn anew. */
function showTabs(id, labels, pressed, choose) {
  const hadFocus = byId(id).contains(document.activeElement);
  const button = (label, index) =>
    html("button", { "aria-pressed": index === pressed, click: () => choose(index) }, label);
  show(id, labels.map(button));
  if (hadFocus) byId(id).children[pressed].focus({ preventScroll: true });
}

const tint = (colour) => `--colour: var(--${colour})`;
const key = (colour, label) => html("span", { class: "key", style: tint(colour) }, label);
const numberCell = (text) => html("td", { class: "number" }, text);

const KERNEL_COLOURS = { marlin: "green", tiled: "green", fallback: "orange", dense: "blue", absorbed: "purple" };
const kernelColour = (kernel) => KERNEL_COLOURS[kernel] ?? "teal";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const greatest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), -Infinity);
const least = (numbers) => -greatest(numbers.map((number) => -number));

const formatCount = (count) => Math.round(count).toLocaleString("en-US");
const formatRough = (number) => number.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const counted = (count, noun, plural = `${noun}s`) => `${formatCount(count)} ${count === 1 ? noun : plural}`;

function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${formatRough(bytes / 1024 ** power)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
