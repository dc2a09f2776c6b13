// Fills each section from the JSON inside it.

const dataOf = (parent, selector) => JSON.parse(parent.querySelector(selector).textContent);

function showFigures(into, figures, mark) {
  into.querySelectorAll(".plot").forEach((each) => Plotly.purge(each));
  const cards = figures.map((figure) => figure.kind === "svg"
    ? element("img", { src: `data:image/svg+xml;base64,${figure.data}`, alt: figure.name })
    : element("figure", {}, element("figcaption", {}, figure.title, element("small", {}, mark)), element("div", { className: "plot" })));
  into.replaceChildren(...cards);
  figures.forEach((figure, i) => figure.kind === "svg" || plot(cards[i].lastChild, figure));
}

function showExample(stage, { views, legend: colours }, mark) {
  const rows = views.map((view) => (view.image ? pictureRow(view) : new Viewer(view).element));
  const hint = [mark, views.some((view) => view.xyz) && HINT].filter(Boolean).join(" · ");
  stage.replaceChildren(...rows, legend(colours, element("span", { className: "hint" }, hint)));
}

function showExhibits(section, rank) {
  const { figures, examples } = dataOf(section, `[data-exhibits="${rank}"]`), { mark } = section.dataset;
  showFigures(section.querySelector(".own"), figures, mark);
  const buttons = examples.map((example) => {
    const button = element("button", { title: example.name }, element("b", {}, example.name), element("span", {}, example.note));
    button.onclick = () => {
      for (const each of buttons) each.ariaPressed = each === button;
      showExample(section.querySelector(".stage"), example, mark);
    };
    return button;
  });
  section.querySelector(".samples").replaceChildren(...buttons);
  section.querySelector(".worst").hidden = !buttons.length;
  buttons[0]?.click();
}

// A first click puts the largest values first, and the next reverses that.
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0], falling = heading.ariaSort !== "descending";
  const value = (row) => Number(row.cells[heading.cellIndex].dataset.value ?? -Infinity);
  for (const each of heading.parentNode.cells) each.ariaSort = null;
  heading.ariaSort = falling ? "descending" : "ascending";
  body.append(...[...body.rows].sort((a, b) => (falling ? value(b) - value(a) : value(a) - value(b))));
}

async function showSections() {
  for (const section of document.querySelectorAll("section.board")) {
    showFigures(section.querySelector(".compared"), dataOf(section, "[data-charts]"), section.dataset.mark);
    for (const button of section.querySelectorAll("th button")) button.onclick = () => sortBy(button.parentNode);
    const choice = section.querySelector("select");
    if (choice) (choice.onchange = () => showExhibits(section, choice.value))();
    await new Promise(setTimeout); // lets the browser show this section before the next
  }
  document.body.dataset.ready = "";
}

showSections();
