// Uses the page as a reader would, and leaves what it saw in the document.
addEventListener("load", async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const seen = { hovered: {} };
  const labels = all("#memory [data-tip] text").filter((label) => label.textContent.includes(" · "));
  const boxes = labels.map((label) => label.getBoundingClientRect());
  const touch = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  seen.labels = labels.length;
  seen.lowestLabel = Math.min(...boxes.map((box) => box.height));
  seen.overlaps = boxes.filter((a) => boxes.some((b) => a !== b && touch(a, b))).length;
  seen.overflow = document.documentElement.scrollWidth - innerWidth;

  for (const label of labels.slice(0, 10)) {
    label.scrollIntoView({ block: "center" });
    const box = label.getBoundingClientRect();
    const [clientX, clientY] = [box.left + 4, (box.top + box.bottom) / 2];
    const move = new PointerEvent("pointermove", { bubbles: true, clientX, clientY });
    document.elementFromPoint(clientX, clientY).dispatchEvent(move);
    const tip = document.getElementById("tip");
    if (!tip.hidden) seen.hovered[tip.textContent.split("\n")[0]] = all(".lit path").length;
  }

  const find = document.getElementById("find");
  find.value = "STAGE_499";
  find.dispatchEvent(new Event("input"));
  seen.found = all("#reasons tbody tr").filter((row) => row.offsetHeight).map((row) => row.cells[0].textContent);

  navigator.clipboard.writeText = async (text) => (seen.copied = text);
  document.querySelector("#source button").click();
  seen.title = document.title;
  seen.outside = all("[src], [href]").map((item) => item.getAttribute("src") ?? item.getAttribute("href"));
  seen.fetched = performance.getEntriesByType("resource").length;
  document.body.replaceChildren(encodeURIComponent(JSON.stringify(seen)));
});
