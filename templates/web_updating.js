// Replaces the report with a newer one, and leaves the reader where she was.
const each = (selector) => [...document.querySelectorAll(selector)];
let drawing = new AbortController();
let charts = draw(drawing.signal);
let shownHtml = "";

// Says how to find the same element in a newer page, where sections may have come and gone.
function finderOf(element) {
  const section = (other) => other.closest("section")?.querySelector("h2")?.textContent;
  const traits = (other) => [
    other.id, section(other), other.getAttribute("href"), other.getAttribute("aria-label"),
    other.dataset.gpu ?? other.closest("[data-gpu]")?.dataset.gpu,
  ].join("\n");
  const wanted = traits(element);
  const alike = () => each(element.localName).filter((other) => traits(other) === wanted);
  const position = alike().indexOf(element);
  return () => alike()[position];
}

// Each of these notes something, and returns the way to put it back.
function noteProperties(selector, ...names) {
  const noted = each(selector).map((element) => [
    finderOf(element), Object.fromEntries(names.map((name) => [name, element[name]])),
  ]);
  return () => noted.forEach(([find, values]) => Object.assign(find() ?? {}, values));
}

function noteScroll() {
  const top = (element) => element.getBoundingClientRect().top;
  const anchor = each("h2, h3").find((heading) => top(heading) >= 0) ?? each("h2").at(-1);
  const [x, y, offset, find] = [scrollX, scrollY, top(anchor), finderOf(anchor)];
  return () => scrollTo(x, y && find() ? scrollY + top(find()) - offset : y);
}

function noteFocus() {
  const find = finderOf(document.activeElement);
  return () => {
    const element = find();
    // A table's box gets its place in the tab order only in the next frame.
    if (element?.matches(".scroll")) element.tabIndex = 0;
    element?.focus({ preventScroll: true });
  };
}

function replacePage(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const choice = charts.choice();
  const restoreScroll = noteScroll();
  const restorers = [
    noteProperties("details", "open"),
    noteProperties("#uuids", "checked"),
    noteProperties(".scroll", "scrollLeft", "scrollTop"),
    noteFocus(),
  ];
  // The same form, with whatever she has typed so far, and what was said of her last try.
  fresh.getElementById("keep")?.replaceWith(document.getElementById("keep") ?? fresh.getElementById("keep"));
  fresh.getElementById("warning")?.before(...each("#refusal"));
  fresh.querySelector("body > script").remove();
  document.title = fresh.title;
  drawing.abort();
  document.body.replaceChildren(...fresh.body.childNodes);
  drawing = new AbortController();
  charts = draw(drawing.signal);
  for (const restore of restorers) restore();
  charts.choose(choice);
  // In the next frame, the signs above the tables that scroll come back and move the page.
  restoreScroll();
  requestAnimationFrame(() => requestAnimationFrame(restoreScroll));
}

async function update(form) {
  const say = (words) => (document.getElementById("update-trouble").textContent = words);
  const body = new URLSearchParams(new FormData(form));
  let response, html;
  try {
    response = await fetch(form.action, { method: "POST", body, signal: AbortSignal.timeout(60000) });
    html = await response.text();
  } catch {
    return say("The server does not answer, so these figures may be old. Trying again.");
  }
  if (response.status >= 500) return say("The figures cannot be read just now, so these may be old. Trying again.");
  // A portal answers with its page for logging in, once the session has run out.
  if (!response.ok || response.redirected) return say("This page can no longer update itself.");
  say("");
  if (html !== shownHtml) replacePage((shownHtml = html));
}

// The last page has no form, and so ends the updates. A page that nobody sees waits.
async function keepUpdating() {
  let form;
  while ((form = document.getElementById("updating"))) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * form.dataset.everyS));
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    await update(form);
  }
}
keepUpdating();
