{# The fleet page's one script. The page can be read without it. #}
"use strict";
{% include "controls.js" %}

// The figures of one bar, which a mouse, a finger or the arrow keys choose.
const plot = document.querySelector(".bars .plot");
const tip = document.getElementById("tip");
const columns = all(".column");
let chosen = -1;

function choose(index) {
  chosen = index;
  columns.forEach((column, n) => column.classList.toggle("chosen", n === index));
  tip.hidden = index < 0;
  if (tip.hidden) return;
  tip.textContent = columns[index].dataset.note;
  const box = columns[index].getBoundingClientRect();
  const fitsRight = box.right + tip.offsetWidth + 8 < document.documentElement.clientWidth;
  tip.style.left = `${scrollX + Math.max(fitsRight ? box.right + 4 : box.left - tip.offsetWidth - 4, 4)}px`;
  tip.style.top = `${scrollY + box.top + 4}px`;
}

if (plot) {
  plot.tabIndex = 0;
  const pointed = ({ target }) => choose(columns.indexOf(target.closest(".column")));
  plot.addEventListener("pointermove", pointed);
  document.addEventListener("pointerdown", pointed);
  plot.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && choose(-1));
  plot.addEventListener("focus", () => choose(Math.max(chosen, 0)));
  plot.addEventListener("blur", () => choose(-1));
  addEventListener("resize", () => choose(-1));
  plot.addEventListener("keydown", (event) => {
    const last = columns.length - 1;
    const places = { ArrowLeft: Math.max(chosen - 1, 0), ArrowRight: Math.min(chosen + 1, last), Home: 0, End: last, Escape: -1 };
    if (!(event.key in places) || event.altKey) return;
    event.preventDefault();
    choose(places[event.key]);
  });
}
