// The theme, the filters, and opening a log at its failure. Every page can be read without this file.
"use strict";

const THEMES = ["auto", "light", "dark"];
const SHORTEST_LOG = 160; // pixels
const RELOAD_MILLISECONDS = 5 * 60 * 1000;
const root = document.documentElement;

// A browser may deny storage to a page on disk. The choice then lasts for this page.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function setUpThemeButton(button) {
  button.textContent = `Theme: ${root.dataset.theme}`;
  button.addEventListener("click", () => {
    root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length];
    button.textContent = `Theme: ${root.dataset.theme}`;
    withStorage((storage) => storage.setItem("reprofarm-theme", root.dataset.theme));
  });
}

function scrollToFailureOrBoundary() {
  for (const log of document.querySelectorAll(".log")) {
    const room = innerHeight - log.getBoundingClientRect().top - 16;
    if (room > SHORTEST_LOG) log.style.maxHeight = `${room}px`; // so that the failure is on the first screen
    log.scrollTop = log.scrollHeight;
  }
  for (const target of document.querySelectorAll("[data-centre]")) {
    const box = target.closest(".scroll");
    const inner = target.getBoundingClientRect();
    const outer = box.getBoundingClientRect();
    // A traceback leads up to its error, so more is shown above it than below.
    box.scrollTop += inner.top - outer.top - Math.max(0, outer.height - inner.height) * 0.7;
    box.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
  }
}

function readRow(element) {
  const [heading, ...cells] = element.cells;
  const tags = [...heading.querySelectorAll(".tag")].map((tag) => tag.textContent);
  const hasTiles = !element.querySelector(".unrun");
  return { element, text: heading.textContent.toLowerCase(), tags, cells: hasTiles ? cells : [] };
}

// A choice's value starts with "=", so that the stack with an empty name differs from no choice.
const fits = (choice, value) => !choice || choice === `=${value}`;

function tileFits(tile, { outcome, real }) {
  if (real && tile.classList.contains("hatched")) return false;
  const verdict = tile.querySelector("b").textContent;
  const kinds = [tile.dataset.outcome, tile.dataset.mark, verdict];
  if ("changed" in tile.dataset) kinds.push("changed");
  return !outcome || kinds.includes(outcome);
}

// Shows or hides an element, and returns `isShown`.
function show(element, isShown) {
  if (element.hidden === isShown) element.hidden = !isShown;
  return isShown;
}

function filterRow(row, wanted, columns) {
  let tiles = 0;
  row.cells.forEach((cell, place) => {
    const fitting = [...cell.children].filter((tile) => show(tile, tileFits(tile, wanted)));
    if (show(cell, columns[place])) tiles += fitting.length;
  });
  const needsTiles = wanted.outcome || wanted.real || wanted.hardware || wanted.stack;
  const hasWords = (wanted.text || "").toLowerCase().split(/\s+/).every((word) => row.text.includes(word));
  const hasTag = !wanted.tag || row.tags.some((tag) => fits(wanted.tag, tag));
  return show(row.element, hasWords && hasTag && (tiles > 0 || !needsTiles));
}

function filterGrid(grid, rows, wanted) {
  const columns = [...grid.querySelectorAll("[data-hardware]")].map((heading) =>
    show(heading, fits(wanted.hardware, heading.dataset.hardware) && fits(wanted.stack, heading.dataset.stack)),
  );
  grid.style.setProperty("--columns", columns.filter(Boolean).length || 1);
  const count = rows.filter((row) => filterRow(row, wanted, columns)).length;
  const total = `${rows.length.toLocaleString("en")} scenario${rows.length === 1 ? "" : "s"}`;
  document.getElementById("shown").textContent = count < rows.length ? `${count} of ${total}` : total;
  show(document.getElementById("nothing"), count === 0);
}

// The filters live in the address, so a view can be bookmarked, and survives a reload.
function setUpFilters(form, grid) {
  const rows = [...grid.tBodies[0].rows].map(readRow);
  const chosen = () => [...new FormData(form)].filter(([, value]) => value);
  const apply = () => filterGrid(grid, rows, Object.fromEntries(chosen()));
  const saveToAddress = () => {
    apply();
    history.replaceState(null, "", `#${new URLSearchParams(chosen())}`);
  };
  const loadFromAddress = () => {
    if (!location.hash.includes("=") && location.hash) return;
    const wanted = new URLSearchParams(location.hash.slice(1));
    for (const field of form.querySelectorAll("[name]")) {
      if (field.type === "checkbox") field.checked = wanted.has(field.name);
      else field.value = wanted.get(field.name) ?? "";
    }
    apply();
  };
  form.addEventListener("input", saveToAddress);
  form.addEventListener("reset", () => setTimeout(saveToAddress));
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", loadFromAddress);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    form.elements.text.focus();
  });
  setInterval(() => form.elements.wall.checked && location.reload(), RELOAD_MILLISECONDS);
  if (location.hash) loadFromAddress();
}

root.classList.add("js");
root.dataset.theme = withStorage((storage) => storage.getItem("reprofarm-theme")) || "auto";
addEventListener("DOMContentLoaded", () => {
  setUpThemeButton(document.getElementById("theme"));
  const grid = document.getElementById("grid");
  if (grid) setUpFilters(document.getElementById("filters"), grid);
  else if (!location.hash) scrollToFailureOrBoundary();
});
