// The values behind the charts. A row is one of the heat map's, and an outlier has two.
const readings = {
  indexes: [], phases: [], packed: {}, host_packed: {}, packed_hosts: [],
  ...JSON.parse(document.getElementById("readings").textContent),
};
const { cells } = readings;
const heat = atob(readings.heat);
const UNKNOWN = 101;
const STALLED = 102;

const heatAt = (row, cell) => heat.charCodeAt(row * cells + cell);
const nodeOf = (row) => readings.gpus[row]?.split(" ")[0];
const eachCell = (valueAt) => Array.from({ length: cells }, (_, cell) => valueAt(cell));

// Undoes `_packed` in report/curves.py.
function unpacked(text, position) {
  const own = atob(text).substr(position * (8 + cells), 8 + cells);
  const view = new DataView(Uint8Array.from(own, (letter) => letter.charCodeAt()).buffer);
  return eachCell((cell) => {
    const steps = view.getUint8(8 + cell);
    return steps === 255 ? null : view.getFloat32(0) + steps * view.getFloat32(4);
  });
}

// The names of a chart's lines, where each GPU or node has one.
function lineNames(plot) {
  return plot.dataset.host ? readings.hosts : readings.own_lines && readings.gpus;
}

// Whose curve stands for that row on this chart: the GPU's, or its node's.
function ownerOf(plot, row) {
  return plot.dataset.host ? nodeOf(row) : readings.gpus[row];
}

// On a chart of the mean and the range. Null if the page has no room for that curve.
function ownValues(plot, row) {
  const { series, host } = plot.dataset;
  if (host) {
    const position = readings.packed_hosts.indexOf(nodeOf(row));
    return position < 0 ? null : unpacked(readings.host_packed[host], position);
  }
  if (series !== "util_pct") return unpacked(readings.packed[series], row);
  return eachCell((cell) => {
    const value = heatAt(row, cell);
    return value === UNKNOWN ? null : value < UNKNOWN ? value : 100 - (value - STALLED);
  });
}
