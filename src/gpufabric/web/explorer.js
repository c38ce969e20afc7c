// The server keeps the address in step with the controls. This waits until it has heard all that was typed.
async function settledAddress() {
  // A box sends its text as it loses the focus, and a slider sends up to 50 ms late.
  await new Promise((resolve) => setTimeout(resolve, 60));
  if (window.socket?.connected) {
    await new Promise((resolve) => {
      addEventListener("settled", resolve, { once: true });
      window.socket.once("disconnect", resolve);
      emitEvent("settle");
    });
  }
  return location.href;
}

// A button with `data-copy` copies that text, or the page's address where it is empty.
async function copy(button) {
  const text = Promise.resolve(button.dataset.copy || settledAddress());
  if (!navigator.clipboard) return void prompt("Copy this:", await text); // plain HTTP to another machine
  // A clipboard can be written only during the click itself, but it takes a promise.
  const blob = text.then((words) => new Blob([words], { type: "text/plain" }));
  await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

function download(button) {
  const file = new Blob([decodeURIComponent(button.dataset.text)], { type: "application/octet-stream" });
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: button.dataset.download }).click();
}

// The navigation returns to each page as this tab left it.
async function leaveBy(link) {
  await settledAddress();
  const left = link.closest("nav") && link.pathname !== location.pathname && sessionStorage.getItem(link.pathname);
  location.assign(link.href + (left || ""));
}

addEventListener("pagehide", () => sessionStorage.setItem(location.pathname, location.search));
addEventListener("popstate", () => location.reload());

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-copy], [data-download], a[href^='/']");
  if (!target) return;
  if ("copy" in target.dataset) return void copy(target);
  if ("download" in target.dataset) return download(target);
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  leaveBy(target);
});

// A searchable menu would ignore a typed name, or take the choice that it happens to highlight.
let typedInto = null;

function sendTyped(event, entered) {
  if (event.target !== typedInto) return;
  typedInto = null;
  if (entered) event.stopPropagation();
  const detail = { text: event.target.value, entered };
  event.target.closest("[data-setting]").dispatchEvent(new CustomEvent("typed", { detail }));
}

document.addEventListener("input", (event) => (typedInto = event.target.closest(".q-select") && event.target), true);
document.addEventListener("focusout", (event) => sendTyped(event, false), true);
document.addEventListener("click", (event) => event.target.closest("[role=option]") && (typedInto = null), true);
document.addEventListener(
  "keydown",
  (event) => {
    if (event.key === "Enter") sendTyped(event, true);
    if (["ArrowDown", "ArrowUp", "PageDown", "PageUp", "Escape"].includes(event.key)) typedInto = null;
  },
  true,
);

// A drawing is replaced at each click on it, and should stay as the user had scrolled or fitted it.
function remember({ target }) {
  const drawing = target.closest?.(".gf-drawing");
  if (!drawing) return;
  const view = { left: drawing.lastElementChild.scrollLeft, fitted: drawing.querySelector("input").checked };
  drawing.closest(".gf-cards").view = view;
}

for (const kind of ["scroll", "change"]) document.addEventListener(kind, remember, true);
new MutationObserver(() => {
  for (const drawing of document.querySelectorAll(".gf-drawing:not([data-seen])")) {
    drawing.dataset.seen = "";
    const { left = 0, fitted = false } = drawing.closest(".gf-cards").view ?? {};
    drawing.querySelector("input").checked = fitted;
    drawing.lastElementChild.scrollLeft = left;
  }
}).observe(document.documentElement, { childList: true, subtree: true });

// NiceGUI's own resizing is off, since it throws for a chart that is removed while Plotly loads.
addEventListener("resize", async () => {
  if (!document.querySelector(".main-svg")) return;
  const { Plotly } = await import("nicegui-plotly");
  for (const chart of document.querySelectorAll(".js-plotly-plot:has(.main-svg)")) Plotly.Plots.resize(chart);
});
