// What any page has: Copy buttons, and a sign on each table that scrolls.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
document.documentElement.classList.add("scripted");

document.addEventListener("click", ({ target }) => {
  if (!target.matches("button.copy")) return;
  // navigator.clipboard is missing from a page that is served over plain HTTP.
  getSelection().selectAllChildren(target.previousElementSibling);
  target.textContent = document.execCommand("copy") ? "Copied" : "Selected: copy it yourself";
  setTimeout(() => (target.textContent = "Copy"), 3000);
}{{ until_redrawn | default("") }});

for (const box of all(".scroll")) {
  const sign = make("p", { className: "scroll-sign quiet" });
  box.before(sign);
  const update = () => {
    const isWide = box.scrollWidth > box.clientWidth + 1;
    const isLong = box.scrollHeight > box.clientHeight + 1;
    const ways = [isWide && "sideways →", isLong && "down ↓"].filter(Boolean);
    sign.textContent = ways.length ? `This table scrolls ${ways.join(" and ")}` : "";
    box.classList.toggle("crowded", box.querySelector("td")?.offsetWidth > 0.6 * box.clientWidth);
    box.tabIndex = ways.length ? 0 : -1;
  };
  // In the next frame, because the sign changes the layout that is being observed.
  const observer = new ResizeObserver(() => requestAnimationFrame(update));
  for (const element of [box, ...box.children]) observer.observe(element);
}
