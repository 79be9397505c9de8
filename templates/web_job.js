{# A served report's script: the report's own, run anew each time that the page is brought up to date. #}
{% set until_redrawn = ", { signal }" %}
"use strict";
// Returns a way to note what the reader has chosen in the charts, and a way to choose it again.
function draw(signal) {
{% include "controls.js" %}
if (!document.getElementById("readings")) return { choice: () => null, choose: () => {} };
{% include "readings.js" %}
{% include "picking.js" %}
{% include "tooltip.js" %}
return {
  choice: () => ({ ...place, gpu: picked.gpu, plot: all(".plot").indexOf(place.plot) }),
  choose(choice) {
    if (!choice) return;
    if (readings.indexes.includes(choice.gpu)) pick(choice.gpu);
    const plot = all(".plot")[choice.plot];
    if (plot) showTip(plot, choice.cell, choice.line);
    else hideTip();
  },
};
}
{% include "web_updating.js" %}
