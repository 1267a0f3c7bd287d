"use strict";
const PAGE = 120;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const items = data.items.map(([index, path, label, reason, score, nearest], place) => (
  { index, path, label, reason, score, nearest, place, kept: reason === "borderline" }
));
const overruled = new Set();
const sheetUrls = new Map();
let page = 0;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// A short blob URL for each sheet, so that its data is not copied into every tile's style.
function urlOf(sheet) {
  if (!sheetUrls.has(sheet)) {
    const bytes = Uint8Array.from(atob(sheet.split(",")[1]), (character) => character.charCodeAt(0));
    sheetUrls.set(sheet, URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" })));
  }
  return sheetUrls.get(sheet);
}

function tile(sheet, number, size, title) {
  const node = element("div", { className: "tile", title });
  node.style.backgroundImage = `url(${urlOf(sheet)})`;
  node.style.backgroundSize = `${data.columns * size}px auto`;
  node.style.backgroundPosition = `${-(number % data.columns) * size}px ${-Math.floor(number / data.columns) * size}px`;
  return node;
}

const keeps = (item) => item.kept !== overruled.has(item);

function card(item) {
  const tiles = data.columns ** 2;
  const picture = item.reason === "unreadable"
    ? element("div", { className: "tile" })
    : tile(data.sheets[Math.floor(item.place / tiles)], item.place % tiles, 120, item.path);
  const nearest = item.nearest.map((row) => tile(data.gallery.sheet, row, 38, data.gallery.labels[row]));
  const tick = element("input", { type: "checkbox", checked: keeps(item) });
  const node = element(
    "div", { className: keeps(item) ? "card kept" : "card" },
    element("div", { className: "pictures" }, picture, element("div", { className: "nearest" }, ...nearest)),
    element("b", {}, item.reason), ` ${item.score.toFixed(2)}`,
    element("div", {}, item.label && `label: ${item.label}`),
    element("div", {}, item.path || `image ${item.index}`),
    element("label", {}, tick, " keep"),
  );
  tick.onchange = () => {
    if (!overruled.delete(item)) overruled.add(item);
    node.classList.toggle("kept", keeps(item));
    countOverruled();
  };
  return node;
}

function countOverruled() {
  byId("export").textContent = `Export overrides.csv (${overruled.size})`;
}

function draw() {
  const matches = (item, key) => byId(key).selectedIndex === 0 || byId(key).value === item[key];
  const shown = items.filter((item) => matches(item, "label") && matches(item, "reason"));
  const start = page * PAGE, end = Math.min(start + PAGE, shown.length);
  byId("cards").replaceChildren(...shown.slice(start, end).map(card));
  byId("position").textContent = shown.length ? `${start + 1} to ${end} of ${shown.length}` : "nothing to review";
  byId("previous").disabled = page === 0;
  byId("next").disabled = end === shown.length;
}

for (const key of ["label", "reason"]) {
  const counts = new Map();
  for (const item of items) counts.set(item[key], (counts.get(item[key]) ?? 0) + 1);
  const options = [...counts.keys()].sort().map((value) => new Option(`${value || "no label"} (${counts.get(value)})`, value));
  byId(key).append(new Option("all"), ...options);
  byId(key).onchange = () => { page = 0; draw(); };
}
byId("previous").onclick = () => { page -= 1; draw(); };
byId("next").onclick = () => { page += 1; draw(); };
byId("export").onclick = () => {
  const text = (value) => `"${value.replace(/^(?= *[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const lines = [...overruled].map((item) => `${item.index},${text(item.path)},${Number(keeps(item))}\n`);
  const file = new Blob(["index,path,keep\n", ...lines], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "overrides.csv" }).click();
};
countOverruled();
draw();
