const boxes = [...document.querySelectorAll("nav [type=checkbox]")];
const field = document.querySelector("nav [type=search]");
const steps = [...document.querySelectorAll(".step")].map((step) => ({
  step,
  entries: [...step.querySelectorAll(".entry")].map((node) => ({
    node,
    text: node.textContent.toLowerCase(),
  })),
}));

function filter() {
  const sources = new Set(boxes.filter((box) => box.checked).map((box) => box.value));
  const wanted = field.value.trim().toLowerCase();
  const everything = sources.size === boxes.length && !wanted;
  for (const { step, entries } of steps) {
    for (const { node, text } of entries) {
      node.hidden = !(sources.has(node.dataset.source) && text.includes(wanted));
    }
    step.hidden = !everything && entries.every(({ node }) => node.hidden);
  }
}

document.querySelector("nav").addEventListener("input", filter);

// A link must lead somewhere, so following one to what is filtered out clears the filters.
document.querySelector("main").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  const target = link && document.getElementById(link.getAttribute("href").slice(1));
  if (target?.matches(":not(article):not(:has(.entry:not([hidden])))")) {
    field.value = "";
    for (const box of boxes) box.checked = true;
    filter();
  }
});
