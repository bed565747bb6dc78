const tip = document.getElementById("tip");
const shapes = new Map();

for (const title of document.querySelectorAll("svg title")) {
  const shape = title.parentNode;
  const name = title.textContent.split("\n")[0];
  shape.dataset.tip = title.textContent;
  if (shape.closest("#memory")) shape.dataset.func = name;
  if (!shapes.has(name)) shapes.set(name, []);
  shapes.get(name).push(shape);
  title.remove(); // The browser would show it a second time.
}

let lit = [];
document.addEventListener("pointermove", (event) => {
  const text = event.target.closest?.("[data-tip]")?.dataset.tip;
  lit.forEach((shape) => shape.classList.remove("lit"));
  lit = text ? shapes.get(text.split("\n")[0]) : [];
  lit.forEach((shape) => shape.classList.add("lit"));
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const beside = (at, size, room) => `${Math.max(0, at + size + 30 < room ? at + 14 : at - size - 14)}px`;
  tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
});

document.getElementById("find").addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const item of document.querySelectorAll("[data-func]")) {
    item.classList.toggle("unmatched", !item.dataset.func.toLowerCase().includes(wanted));
  }
  const first = wanted && document.querySelector("#memory [data-func]:not(.unmatched):has(text)");
  const chart = document.querySelector("#memory .chart");
  if (first) chart.scrollTop += first.getBoundingClientRect().top - chart.getBoundingClientRect().top - chart.clientHeight / 2;
});

for (const button of document.querySelectorAll("#source button")) {
  button.addEventListener("click", async () => {
    const block = button.closest("details");
    const source = block.querySelector("pre");
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served without TLS has no clipboard.
      block.open = true;
      getSelection().selectAllChildren(source);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
