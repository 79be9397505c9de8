// The values at one place in a chart, which a mouse, a finger or the arrow keys choose.
const tip = document.getElementById("tip");
const place = { plot: null, cell: 0, line: 0 };
const percent = (pct) => `${Math.round(pct)}%`;
const memory = (mib) => (mib >= 1024 ? `${(mib / 1024).toFixed(1)} GiB` : `${Math.round(mib)} MiB`);
const rate = (mib) => `${mib.toFixed(1)} MiB/s`;
const units = {
  util_pct: percent,
  cpu_util_pct: percent,
  busiest_thread_pct: percent,
  read_mib_per_s: rate,
  write_mib_per_s: rate,
  mem_used_mib: memory,
  power_w: (watts) => `${Math.round(watts)} W`,
};
const within = (number, count) => Math.max(0, Math.min(count - 1, Math.floor(number)));
const lineCount = (plot) => Number(plot.dataset.count ?? 1);

function clock(seconds) {
  if (readings.held_s < 240) return `${seconds.toFixed(1)}s`;
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  if (readings.held_s < 3600) return `${Math.floor(seconds / 60)}m${two(seconds % 60)}s`;
  return `${Math.floor(seconds / 3600)}h${two((seconds / 60) % 60)}m${two(seconds % 60)}s`;
}

function happenings(cell) {
  const [from, to] = [cell, cell + 1].map((edge) => (edge * readings.held_s) / cells);
  const steps = readings.steps.filter(([, start, length]) => start < to && from < start + length);
  const phases = readings.phases.filter(([, pcts]) => pcts[cell]);
  const some = (lines) => (lines.length > 5 ? [...lines.slice(0, 4), `and ${lines.length - 4} more`] : lines);
  return [
    `${clock(from)} to ${clock(to)} into the job`,
    ...some(steps.map(([name]) => `step ${name}`)),
    ...some(phases.map(([name, pcts]) => `phase ${name}${pcts[cell] < 100 ? `, for ${pcts[cell]}% of it` : ""}`)),
  ];
}

function valuesAt({ plot, cell, line }) {
  const { series, host, first, note } = plot.dataset;
  if (first) {
    const row = Number(first) + line;
    const value = heatAt(row, cell);
    const beyond = value === UNKNOWN ? "not measured" : "stalled";
    return [`${readings.gpus[row]}: ${value < UNKNOWN ? percent(value) : beyond}`];
  }
  if (!series && !host) return note ? [note] : [];
  const owner = ownerOf(plot, picked.row);
  const told = (name, value) =>
    `${name === owner ? "▸ " : ""}${name}: ${value === null ? {{ why_unknown | default('"not measured"') }} : units[series || host](value)}`;
  const values = (host ? readings.host_curves[host] : readings.curves[series]).map((each) => each[cell]);
  const names = lineNames(plot) || ["lowest", "mean", "highest"];
  const lines = values.map((value, n) => told(names[n], value));
  const own = picked.values.get(plot)?.[cell];
  if (own === undefined) return lines;
  // Packing may have moved it a little, but never past the exact lowest or highest.
  return [told(owner, own && Math.max(values[0], Math.min(own, values[2]))), ...lines];
}

function hideTip() {
  tip.hidden = true;
  place.plot = null;
  for (const cursor of all(".cursor")) cursor.remove();
}

function showTip(plot, cell, line) {
  hideTip();
  Object.assign(place, { plot, cell: within(cell, cells), line: within(line, lineCount(plot)) });
  const across = (place.cell + 0.5) / cells;
  for (const each of all(".plot")) {
    each.appendChild(make("i", { className: "cursor" })).style.left = `${100 * across}%`;
  }
  const down = plot.dataset.first ? place.line / lineCount(plot) : 0;
  if (plot.dataset.first) {
    const level = plot.appendChild(make("i", { className: "cursor level" }));
    level.style.top = `${100 * (down + 0.5 / lineCount(plot))}%`;
  }
  tip.textContent = [...happenings(place.cell), ...valuesAt(place)].join("\n");
  tip.style.left = 0;
  tip.hidden = false;
  // Above the place, clear of the curve and of a finger.
  const box = plot.getBoundingClientRect();
  const above = box.top + down * box.height - tip.offsetHeight - 10;
  const below = box.top + (down + 1 / lineCount(plot)) * box.height + 10;
  const left = box.left + across * box.width - tip.offsetWidth / 2;
  const rightmost = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${scrollX + Math.max(4, Math.min(left, rightmost))}px`;
  tip.style.top = `${scrollY + (above >= 0 ? above : below)}px`;
}

function pickAtTip() {
  const first = place.plot?.dataset.first;
  if (first) pick(readings.indexes[Number(first) + place.line]);
}

function point({ currentTarget: plot, clientX, clientY }) {
  const box = plot.getBoundingClientRect();
  showTip(plot, (cells * (clientX - box.left)) / box.width, (lineCount(plot) * (clientY - box.top)) / box.height);
}

function press(event) {
  const plot = event.currentTarget;
  const stride = event.shiftKey ? 10 : 1;
  const move = {
    ArrowLeft: [-stride, 0], ArrowRight: [stride, 0], Home: [-cells, 0], End: [cells, 0],
    ...(plot.dataset.first && { ArrowUp: [0, -stride], ArrowDown: [0, stride] }),
  }[event.key];
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (move) showTip(plot, place.cell + move[0], place.line + move[1]);
  else if (event.key === "Enter") pickAtTip();
  else return;
  event.preventDefault();
}

for (const plot of all(".plot")) {
  plot.addEventListener("pointermove", point);
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("click", pickAtTip);
  // A finger leaves as soon as it is lifted.
  plot.addEventListener("pointerleave", ({ pointerType }) => {
    if (pointerType === "mouse" && place.plot === plot) hideTip();
  });
  plot.addEventListener("keydown", press);
  plot.addEventListener("focus", () => plot.matches(":focus-visible") && showTip(plot, place.cell, 0));
  plot.addEventListener("blur", () => place.plot === plot && hideTip());
}
document.addEventListener("pointerdown", ({ target }) => target.closest(".plot") || hideTip(){{ until_redrawn | default("") }});
document.addEventListener("keydown", ({ key }) => key === "Escape" && hideTip(){{ until_redrawn | default("") }});
