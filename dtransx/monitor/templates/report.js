const all = (selector, within = document) => [...within.querySelectorAll(selector)];

for (const heading of all(".figures th")) {
  const button = document.createElement("button"), table = heading.closest("table");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.onclick = () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1, body = table.tBodies[0];
    for (const each of all("th", table)) each.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const keyed = [...body.rows].map(row => [row.cells[heading.cellIndex].textContent, row]);
    const number = text => Number(text.replaceAll(",", "")), collator = new Intl.Collator();
    const isNumeric = keyed.every(([text]) => !Number.isNaN(number(text)));
    keyed.sort(([a], [b]) => sign * (isNumeric ? number(a) - number(b) : collator.compare(a, b)));
    const sorted = document.createDocumentFragment();
    for (const [, row] of keyed) sorted.append(row);
    body.append(sorted);
    table.parentElement.scrollTop = 0;
  };
}

for (const input of all("[data-filters]")) {
  input.hidden = false;
  input.oninput = () => {
    const wanted = input.value.trim().toLowerCase();
    for (const name of all(".figures td.label, summary", document.getElementById(input.dataset.filters))) {
      name.parentElement.hidden = !name.textContent.toLowerCase().includes(wanted);
    }
  };
}

for (const link of all(".figures a")) {
  link.onclick = () => Object.assign(document.querySelector(link.hash), {open: true, hidden: false});
}

// Only the browser knows how wide a caption is. Each takes a free side of its dot, if there is one.
const map = document.querySelector(".map");
function placeCaptions() {
  const taken = [];
  const isFree = box => box.x >= 0 && box.x + box.width <= map.clientWidth && taken.every(other =>
    box.x > other.x + other.width + 10 || other.x > box.x + box.width + 10 ||
    box.y > other.y + other.height + 2 || other.y > box.y + box.height + 2);
  for (const caption of all("text", map)) {
    const fits = [["start", 7], ["end", -7]].some(([anchor, shift]) => {
      caption.setAttribute("text-anchor", anchor);
      caption.setAttribute("dx", shift);
      return isFree(caption.getBBox());
    }) && taken.length < map.clientWidth / 30;
    if (fits) taken.push(caption.getBBox());
    caption.setAttribute("visibility", fits ? "visible" : "hidden");
  }
}
if (map) {
  placeCaptions();
  addEventListener("resize", placeCaptions);
  map.onpointerover = ({target}) => {  // a touch screen shows no title
    if (target.matches("circle")) document.getElementById("pointed").textContent = target.textContent;
  };
}
