{# The page's one script. The page can be read without it. #}
"use strict";
{% include "controls.js" %}
if (document.getElementById("readings")) {
{% include "readings.js" %}
{% include "picking.js" %}
{% include "tooltip.js" %}
}
