"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const root = document.documentElement;
root.classList.add("with-script");

document.getElementById("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
});

// Filters
const filters = document.getElementById("filters");
const cards = all(".finding");
const entries = all(".entry");
const texts = cards.map((card) => card.textContent.toLowerCase());

function applyFilters() {
  const severities = all("input:checked", filters).map((box) => box.value);
  const rule = filters.querySelector("select").value;
  const words = filters.querySelector("[type=search]").value.toLowerCase().split(/\s+/);
  cards.forEach((card, index) => {
    card.hidden = entries[index].hidden = !(
      severities.includes(card.dataset.severity) &&
      (!rule || card.dataset.rules.split(" ").includes(rule)) &&
      words.every((word) => texts[index].includes(word))
    );
  });
  const shown = cards.filter((card) => !card.hidden).length;
  filters.querySelector("output").textContent = shown < cards.length ? `${shown} of ${cards.length} shown` : "";
}

for (const kind of ["input", "change"]) filters?.addEventListener(kind, applyFilters);
filters?.addEventListener("submit", (event) => event.preventDefault());

// A link leads to its target even if that is filtered out or folded.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.hidden) {
    filters.reset();
    applyFilters();
  }
  if (target.matches("details")) target.open = true;
  target.scrollIntoView();
}

addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

// Sorting
function sortBy(head) {
  const body = head.closest("table").tBodies[0];
  const isNumber = head.classList.contains("number");
  const isDescending = head.ariaSort ? head.ariaSort === "ascending" : isNumber;
  const key = (row) => row.cells[head.cellIndex];
  const order = (a, b) =>
    isNumber
      ? key(a).dataset.value - key(b).dataset.value
      : key(a).textContent.localeCompare(key(b).textContent, "en", { numeric: true });
  body.append(...[...body.rows].sort((a, b) => (isDescending ? order(b, a) : order(a, b))));
  for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
  head.ariaSort = isDescending ? "descending" : "ascending";
}

document.addEventListener("click", (event) => {
  const head = event.target.closest("th");
  if (head) sortBy(head);
  const link = event.target.closest("a[href^='#']");
  if (link?.hash === location.hash) reveal(link.hash); // the same hash again fires no event
});

// Pointing at a device singles out its group.
for (const machine of all("svg.machine")) {
  const single = (group) => {
    machine.classList.toggle("singled", group !== undefined);
    for (const part of all("[data-group]", machine)) {
      part.classList.toggle("chosen", part.dataset.group.split(" ").includes(group));
    }
  };
  machine.addEventListener("pointerover", (event) => single(event.target.closest(".device")?.dataset.group));
  machine.addEventListener("pointerleave", () => single(undefined));
}

// On a narrow screen a figure scrolls, and starts at what it is about.
const centred = new IntersectionObserver((seen) => {
  for (const { target, isIntersecting } of seen) {
    if (!isIntersecting) continue;
    const frame = target.getBoundingClientRect();
    const spot = target.querySelector(".culprit, circle").getBoundingClientRect();
    target.scrollLeft += spot.x + spot.width / 2 - frame.x - frame.width / 2;
    centred.unobserve(target);
  }
});
for (const figure of all("svg.graph, svg.plot")) centred.observe(figure.closest(".scroll"));
