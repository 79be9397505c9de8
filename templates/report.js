// Values on hover. The page is complete without this.
"use strict";
const source = document.getElementById("readings");
const readings = source && JSON.parse(source.textContent);
const heat = readings && atob(readings.heat);
const tip = document.getElementById("tip");
const cursor = Object.assign(document.createElement("i"), { className: "cursor" });
const STALLED = 102;
const percent = (pct) => `${Math.round(pct)}%`;
const rate = (mib) => `${mib.toFixed(1)} MiB/s`;
const units = {
  util_pct: percent,
  cpu_util_pct: percent,
  busiest_thread_pct: percent,
  read_mib_per_s: rate,
  write_mib_per_s: rate,
  mem_used_mib: (mib) => (mib >= 1024 ? `${(mib / 1024).toFixed(1)} GiB` : `${Math.round(mib)} MiB`),
  power_w: (watts) => `${Math.round(watts)} W`,
};

function clock(seconds) {
  if (readings.held_s < 60) return `${seconds.toFixed(1)}s`;
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  return `${Math.floor(seconds / 3600)}:${two((seconds / 60) % 60)}:${two(seconds % 60)}`;
}

function slot(share, count) {
  return Math.max(0, Math.min(count - 1, Math.floor(share * count)));
}

function valuesAt(plot, cell, down) {
  const { series, host, first, count } = plot.dataset;
  if (!series && !host) {
    const row = Number(first) + slot(down, count);
    const pct = heat.charCodeAt(row * readings.cells + cell);
    const beyond = pct === STALLED ? "stalled" : "not measured";
    return [`${readings.gpus[row]}: ${pct > 100 ? beyond : percent(pct)}`];
  }
  const own = host ? readings.hosts : readings.own_lines && readings.gpus;
  const names = own || ["lowest", "mean", "highest"];
  return (host ? readings.host_curves[host] : readings.curves[series]).map(
    (values, n) => `${names[n]}: ${values[cell] === null ? "not measured" : units[series || host](values[cell])}`,
  );
}

function point(plot, event) {
  const box = plot.getBoundingClientRect();
  const cell = slot((event.clientX - box.left) / box.width, readings.cells);
  const share = (cell + 0.5) / readings.cells;
  const seconds = share * readings.held_s;
  const steps = readings.steps.filter(([, from, length]) => from <= seconds && seconds < from + length);
  tip.textContent = [
    `at ${clock(seconds)}`,
    ...steps.slice(0, 4).map(([name]) => `step ${name}`),
    ...valuesAt(plot, cell, (event.clientY - box.top) / box.height),
  ].join("\n");
  tip.hidden = false;
  const fitsRight = event.clientX + 30 + tip.offsetWidth < innerWidth;
  tip.style.left = `${Math.max(0, event.clientX + (fitsRight ? 14 : -14 - tip.offsetWidth))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  cursor.style.left = `${100 * share}%`;
  plot.append(cursor);
}

for (const plot of document.querySelectorAll(".plot")) {
  plot.addEventListener("pointermove", (event) => point(plot, event));
  plot.addEventListener("pointerdown", (event) => point(plot, event));
  plot.addEventListener("pointerleave", () => {
    tip.hidden = true;
    cursor.remove();
  });
}
