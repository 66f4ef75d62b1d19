"use strict";

// Without this script the page shows every row. With it, only a few are laid out at a time.
const STEP = 200;
const body = document.querySelector("#items tbody");
const [search, more, matches] = ["search", "more", "matches"].map((id) => document.getElementById(id));
const rows = Array.from(body.rows, (row) => ({
  row,
  text: Array.from(row.cells, (cell) => cell.textContent).join("\n").toLowerCase(),
}));
let limit = STEP;

function show() {
  const words = search.value.toLowerCase().split(/\s+/);
  let found = 0;
  for (const { row, text } of rows) {
    row.hidden = !words.every((word) => text.includes(word)) || ++found > limit;
  }
  more.hidden = found <= limit;
  const [some, all] = [found, rows.length].map((count) => count.toLocaleString("en"));
  matches.textContent = search.value ? `${some} of ${all} match` : all;
}

function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const { compare } = new Intl.Collator("en", { numeric: true });
  for (const entry of rows) {
    const cell = entry.row.cells[heading.cellIndex];
    entry.key = cell.dataset.n ?? cell.textContent.trim();
    entry.number = Number(entry.key.replaceAll(",", ""));
  }
  // Either way numbers come before text, and empty cells last.
  const rank = ({ key, number }) => (key === "" ? 2 : Number(Number.isNaN(number)));
  rows.sort((a, b) => rank(a) - rank(b) || sign * (a.number - b.number || compare(a.key, b.key)));
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  body.replaceChildren(...rows.map(({ row }) => row));
  show();
}

function onPress(element, act) {
  element.tabIndex = 0;
  element.addEventListener("click", act);
  element.addEventListener("keydown", (event) => event.key === "Enter" && act());
}

search.hidden = false;
search.addEventListener("input", () => {
  limit = STEP;
  show();
});
more.addEventListener("click", () => {
  limit *= 5;
  show();
});
for (const heading of document.querySelectorAll("#items th")) onPress(heading, () => sortBy(heading));
for (const image of document.images) onPress(image, () => image.parentElement.classList.toggle("large"));
show();
