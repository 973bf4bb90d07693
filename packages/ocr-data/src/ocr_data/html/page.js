const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// The menus. Their choices are kept in the address, so that Back, Reload and a shared link show the same rows.
const selects = all("select[data-filter]");

function applyFilters() {
  const chosen = { task: "", source: "", ...Object.fromEntries(selects.map((one) => [one.dataset.filter, one.value])) };
  const fits = (task, source) => [[task, chosen.task], [source, chosen.source]].every(
    ([own, wanted]) => !wanted || own === undefined || own === wanted,
  );
  for (const element of all("[data-task], [data-source]")) element.hidden = !fits(element.dataset.task, element.dataset.source);
  for (const element of all("[data-selection]")) {
    const [task, source] = JSON.parse(element.dataset.selection);
    element.hidden = task !== chosen.task || source !== chosen.source;
  }
  for (const element of all("[data-counts]")) {
    const counts = JSON.parse(element.dataset.counts).filter(([[task, source]]) => fits(task ?? undefined, source ?? undefined));
    element.textContent = counts.reduce((sum, [, count]) => sum + count, 0).toLocaleString("en");
  }
  for (const plot of all(".histogram")) {
    const rows = (bar) => all(":not([hidden])", bar).reduce((sum, part) => sum + Number(part.dataset.rows), 0);
    plot.style.setProperty("--peak", Math.max(1, ...[...plot.children].map(rows)));
  }
  all("article:not([hidden]) .drawing").forEach(showFirstDifference);
}

function readFilters() {
  for (const select of selects) {
    select.value = new URLSearchParams(location.search).get(select.dataset.filter);
    select.selectedIndex = Math.max(0, select.selectedIndex);
  }
  applyFilters();
}

function showFirstDifference(drawing) {
  const mark = drawing.querySelector("mark, [data-differs]")?.getBoundingClientRect();
  const frame = drawing.getBoundingClientRect();
  if (mark?.top > frame.bottom - 30) drawing.scrollTop += mark.top - frame.top - frame.height / 2;
  if (mark?.left > frame.right - 30 || mark?.right < frame.left) drawing.scrollLeft += mark.left - frame.left - frame.width / 2;
}

// A card holds its image once, however often it shows it.
for (const image of all("img:not([src])")) image.src = image.closest("article").querySelector("img").src;
addEventListener("popstate", readFilters);
readFilters();
for (const select of selects) {
  select.addEventListener("change", () => {
    applyFilters();
    const query = new URLSearchParams(selects.filter((one) => one.value).map((one) => [one.dataset.filter, one.value]));
    history.replaceState(null, "", `?${query}${location.hash}`);
  });
}
const header = document.getElementById("top");
const scrollClearOfHeader = () => (document.documentElement.style.scrollPaddingTop = `${header.offsetHeight + 12}px`);
new ResizeObserver(scrollClearOfHeader).observe(header);
scrollClearOfHeader();

// The viewer: a card's image, enlarged, beside its labels.
const viewer = document.getElementById("viewer");
const stage = viewer.querySelector(".stage");
let dragged = 0;

function enlarge(figure) {
  const labels = [...all(".legend", figure.parentNode), ...all(".pane:not(.picture)", figure.closest("article"))];
  stage.replaceChildren(figure.cloneNode(true));
  viewer.querySelector("aside").replaceChildren(...labels.map((label) => label.cloneNode(true)));
  viewer.showModal();
  stage.firstChild.style.width = `${stage.clientWidth}px`;
  stage.scrollTo(0, 0);
  viewer.querySelector("aside").scrollTo(0, 0);
}

function zoom(factor, pointer) {
  const figure = stage.firstChild;
  const frame = stage.getBoundingClientRect();
  const before = figure.getBoundingClientRect();
  const { clientX: x, clientY: y } = pointer ?? { clientX: frame.x + frame.width / 2, clientY: frame.y + frame.height / 2 };
  figure.style.width = `${Math.min(Math.max(before.width * factor, 200), 20000)}px`;
  const after = figure.getBoundingClientRect();
  const scale = after.width / before.width;
  stage.scrollBy(after.x + (x - before.x) * scale - x, after.y + (y - before.y) * scale - y); // that point stays still
}

stage.addEventListener("pointerdown", () => (dragged = 0));
stage.addEventListener("pointermove", ({ buttons, movementX, movementY, pointerType }) => {
  if (buttons !== 1 || pointerType !== "mouse") return;
  dragged += Math.abs(movementX) + Math.abs(movementY);
  stage.scrollBy(-movementX, -movementY);
});
viewer.addEventListener("keydown", (event) => {
  const factor = { "+": 1.5, "=": 1.5, "-": 0.667 }[event.key];
  if (factor && !event.ctrlKey && !event.metaKey) zoom(factor);
  event.stopPropagation(); // the review page has keys of its own
});

addEventListener("click", (event) => {
  const figure = event.target.closest("figure");
  if (event.target.dataset.zoom) zoom(Number(event.target.dataset.zoom));
  else if (figure && !viewer.open) enlarge(figure);
  else if (figure && dragged < 5) zoom(event.shiftKey ? 0.667 : 1.5, event);
  else if (event.target.matches(".enlarge")) enlarge(event.target.closest(".pane").querySelector("figure"));
  else if (event.target.matches(".copy")) copyId(event.target);
});

function copyId(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  button.dataset.state = document.execCommand("copy") ? "Copied" : "Press Ctrl+C"; // navigator.clipboard needs HTTPS
  setTimeout(() => delete button.dataset.state, 1500);
}

// Pointing at a box, its number or its line in the legend lights up all three.
addEventListener("pointerover", ({ target }) => {
  all(".lit").forEach((element) => element.classList.remove("lit"));
  const number = target.closest("[data-box]")?.dataset.box;
  if (number) all(`[data-box="${number}"]`, target.closest("dialog, .pane")).forEach((one) => one.classList.add("lit"));
});
