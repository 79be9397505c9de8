// Fills the widget on Open OnDemand's dashboard. The classes are Bootstrap's, which that has.
(async () => {
  const box = document.querySelector("#gpu-metrics-widget [data-figures]");
  const paragraph = ({ text, address, is_urgent }) => {
    const line = document.createElement("p");
    line.className = is_urgent ? "alert alert-warning" : "";
    const link = Object.assign(document.createElement("a"), { href: address, textContent: text });
    line.append(address ? link : text);
    return line;
  };
  try {
    const answer = await fetch(new URL("widget.json", document.currentScript.src));
    box.replaceChildren(...(await answer.json()).lines.map(paragraph));
  } catch {
    box.replaceChildren(paragraph({ text: "Your figures cannot be read just now." }));
  }
})();
