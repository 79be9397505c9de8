// Picks one GPU out in every chart and table. `data-gpu` is a GPU's place in the summary.
const picked = { gpu: -1, row: -1, values: new Map() };
const bar = document.getElementById("picked");
const menu = document.getElementById("gpu-menu");
const uuidOf = (gpu) => document.querySelector(`tr[data-gpu="${gpu}"] .uuid`)?.textContent ?? "";

function pathOf(values, top) {
  const points = values.map((value, cell) => {
    if (value === null) return "";
    const point = `${cell + 0.5},${(100 - (100 * value) / top).toFixed(1)}`;
    return cell && values[cell - 1] !== null ? `L${point}` : `M${point}h0`;
  });
  return points.join("");
}

function pickInCurve(plot) {
  const svg = plot.querySelector(":scope > svg");
  const names = lineNames(plot);
  const owner = ownerOf(plot, picked.row);
  let shape;
  if (names) {
    const line = svg.querySelector(`.c${plot.dataset.host ? names.indexOf(owner) : picked.row}`);
    shape = line?.cloneNode();
  } else {
    const values = ownValues(plot, picked.row);
    picked.values.set(plot, values);
    shape = values && document.createElementNS(svg.namespaceURI, "path");
    shape?.setAttribute("d", pathOf(values, plot.dataset.top));
  }
  if (shape?.getAttribute("d")) {
    shape.classList.add("pick");
    svg.append(shape);
  } else {
    const why = shape || names ? "not measured" : "its own curve is not in this page";
    plot.append(make("span", { className: "pick absent", textContent: `${owner}: ${why}` }));
  }
}

function pickInMap(plot) {
  const [first, count] = [Number(plot.dataset.first), Number(plot.dataset.count)];
  const place = readings.indexes.slice(first, first + count).indexOf(picked.gpu);
  if (place < 0) return;
  const frame = make("i", { className: "pick frame" });
  Object.assign(frame.style, { top: `${(100 * place) / count}%`, height: `${100 / count}%` });
  plot.append(frame);
}

function markChoices(isPicked) {
  for (const choice of all(`[data-gpu="${picked.gpu}"]`)) {
    choice.classList.toggle("picked", isPicked);
    (choice.querySelector("button") ?? choice).ariaPressed = isPicked;
  }
}

// -1 picks none.
function pick(gpu) {
  if (!bar) return;
  markChoices(false);
  for (const mark of all(".pick")) mark.remove();
  Object.assign(picked, { gpu, row: readings.indexes.indexOf(gpu), values: new Map() });
  document.getElementById("timeline").classList.toggle("picking", gpu >= 0);
  bar.hidden = gpu < 0;
  if (menu) menu.value = gpu;
  if (gpu < 0) return;
  markChoices(true);
  all(".curve .plot").forEach(pickInCurve);
  all(".plot[data-first]").forEach(pickInMap);
  bar.querySelector(".key").className = readings.own_lines ? `key c${picked.row}` : "key";
  bar.querySelector("b").textContent = readings.gpus[picked.row];
  bar.querySelector(".uuid").textContent = uuidOf(gpu);
}

if (bar) {
  const names = new Map(readings.indexes.map((gpu, row) => [gpu, readings.gpus[row]]));
  const inOrder = [...names].sort(([one], [other]) => one - other);
  menu?.append(...inOrder.map(([gpu, name]) => new Option(name, gpu)));
  menu?.addEventListener("change", () => pick(Number(menu.value)));
  // The tables that all formats share hold only text.
  const named = new Map(inOrder.map(([gpu, name]) => [name, gpu]));
  for (const cell of all("td.gpu").filter((each) => named.has(each.textContent))) {
    const gpu = named.get(cell.textContent);
    cell.dataset.gpu = gpu;
    cell.replaceChildren(
      make("button", { className: "name", textContent: cell.textContent }),
      make("span", { className: "uuid", textContent: uuidOf(gpu) }),
    );
  }
  for (const button of all("button[data-gpu], [data-gpu] button")) button.ariaPressed = false;
  document.getElementById("pick-none").addEventListener("click", () => pick(-1));
  document.getElementById("to-curves").addEventListener("click", () => {
    const first = document.querySelector(".curve .plot");
    first.closest(".whole").scrollIntoView();
    first.focus({ preventScroll: true });
  });
  document.addEventListener("keydown", ({ key }) => key === "Escape" && pick(-1){{ until_redrawn | default("") }});
  document.addEventListener("click", ({ target }) => {
    const choice = target.closest("[data-gpu]");
    if (!choice || target.matches(".uuid")) return;
    const gpu = Number(choice.dataset.gpu);
    pick(gpu === picked.gpu ? -1 : gpu);
  }{{ until_redrawn | default("") }});
}
