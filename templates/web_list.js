
// Ticks go with her to the next page or search, and count towards the button.
const choosing = document.querySelector(".choosing");
const filters = document.querySelector(".filters");
const ticked = () => new Set(all("input:checked", choosing).map((box) => box.value));

function carryTicks() {
  const names = [...ticked()];
  const withTicks = (address) => {
    const url = new URL(address);
    url.searchParams.delete("run");
    for (const name of names) url.searchParams.append("run", name);
    return url.href;
  };
  for (const link of all("main a[href]")) {
    if (link.pathname === location.pathname) link.href = withTicks(link.href);
  }
  history.replaceState(null, "", withTicks(location.href));
  for (const old of all("[name=run]", filters)) old.remove();
  filters.append(...names.map((value) => make("input", { type: "hidden", name: "run", value })));
  const fits = names.length >= 2 && names.length <= choosing.dataset.most;
  choosing.querySelector("button").disabled = !fits;
  choosing.querySelector("[role=status]").textContent = `${names.length} ticked.` + (fits ? "" : ` Tick 2 to ${choosing.dataset.most} runs.`);
  choosing.classList.toggle("has-ticks", names.length > 0);
}

if (choosing) {
  choosing.addEventListener("change", carryTicks);
  addEventListener("pageshow", carryTicks);
}

// An address that names only the filters in force is one to pass on.
filters?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) {
    if (!value || (name === "sort" && value === "newest")) formData.delete(name);
  }
});
