// Python has worked out every setting's view, and each axis's chart and budgets. This only switches between them.
"use strict";
const one = (selector) => document.querySelector(selector);
const all = (selector) => document.querySelectorAll(selector);

const charts = JSON.parse(one("#charts").textContent);
const runsChoice = Number(one("#charts").dataset.choice);
const [plot, slider] = [one("#chart"), one("#budget")];
const currentAxis = () => one("#axes :checked").value;
let shownSetting = runsChoice;

// `stop` is the slider's, if the reader has just moved it.
function show(setting, stop) {
  shownSetting = setting;
  for (const part of all("[data-setting]")) part.hidden = Number(part.dataset.setting) !== setting;
  for (const part of all("[data-marks]")) part.classList.toggle("current", Number(part.dataset.marks) === setting);
  for (const part of all("[data-axis]")) part.hidden = part.dataset.axis !== currentAxis();
  const headline = one(`[data-setting="${setting}"] h1`);
  one("#answer").textContent = headline.textContent;
  one("#shown-name").textContent = headline.dataset.name;
  one("#elsewhere").hidden = setting === runsChoice;

  const chart = charts[currentAxis()];
  const isOwnBudget = setting === runsChoice && !stop;
  if (!isOwnBudget) stop ??= chart.stops.find((each) => each.setting === setting);
  showBudget(chart, stop, isOwnBudget);
  return draw(chart, isOwnBudget ? chart.own_limit : stop?.limit);
}

function showBudget(chart, stop, isOwnBudget) {
  const limit = stop?.limit ?? chart.costs[shownSetting];
  slider.max = chart.stops.length - 1;
  slider.value = chart.stops.findLastIndex((each) => each.limit <= limit);
  one("#limit").textContent = stop ? stop.text : "";
  one("[data-budget=own]").hidden = !isOwnBudget;
  one("[data-budget=none]").hidden = isOwnBudget || Boolean(stop);
  slider.setAttribute("aria-valuetext", one("#limit").parentElement.innerText);
}

function draw(chart, limit) {
  const marker = { symbol: "circle-open", size: 27, line: { width: 2 } };
  const ring = { x: [], y: [], ...chart.places[shownSetting], mode: "markers", marker, hoverinfo: "skip" };
  const line = { type: "line", x0: limit, x1: limit, yref: "paper", y0: 0, y1: 1, line: { width: 1, dash: "dash" } };
  // On a touch screen, dragging must scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const layout = { ...structuredClone(chart.layout), shapes: limit ? [line] : [], dragmode };
  return Plotly.react(plot, [...chart.traces, ring], layout, { displayModeBar: false, responsive: true });
}

// The views differ in height, so the page is scrolled to keep the reader's control where it was.
function showFrom(control, setting, stop) {
  const before = control.getBoundingClientRect().top;
  show(setting, stop);
  if (control.checkVisibility()) {
    scrollBy(0, control.getBoundingClientRect().top - before);
  } else {
    const headline = one(`[data-setting="${setting}"] h1`);
    headline.tabIndex = -1;
    headline.focus();
  }
}

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    one("#copied").textContent = button.textContent = "Copied";
  } catch {
    one("#copied").textContent = button.textContent = "Selected"; // The browser refused, so the reader copies it.
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// With a view box, the style sheet can scale the chart to a printed sheet.
function makeScalable() {
  for (const svg of plot.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

for (const button of all("[data-show]")) button.onclick = () => showFrom(button, Number(button.dataset.show));
for (const button of all("[data-copy]")) button.onclick = () => copy(button);
one("#axes").onchange = () => show(shownSetting);
slider.oninput = () => {
  const stop = charts[currentAxis()].stops[slider.value];
  showFrom(slider, stop.setting, stop);
};
plot.classList.add("drawn");
show(runsChoice).then(() => {
  makeScalable();
  plot.on("plotly_afterplot", makeScalable);
  plot.on("plotly_click", ({ points }) => showFrom(plot, points[0].customdata));
});
