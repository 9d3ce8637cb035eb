"use strict";
const one = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];

function watchBudget() {
  const { low, high, log, unit, budget } = JSON.parse(one("front").dataset.scale);
  const [warp, unwarp] = log ? [Math.log, Math.exp] : [Number, Number];
  const limits = all("[data-limit]").map((step) => Number(step.dataset.limit));
  const show = (limit) => {
    const step = limits.findLastIndex((each) => each <= limit);
    for (const part of all("[data-step]")) part.hidden = Number(part.dataset.step) !== step;
    one("limit").textContent = `${Number(limit.toPrecision(4))} ${unit}`;
    one("line").style.left = `calc(var(--left) + var(--width) * ${one("budget").value})`;
  };
  one("budget").value = (warp(budget) - warp(low)) / (warp(high) - warp(low));
  one("budget").oninput = () => show(unwarp(warp(low) + one("budget").value * (warp(high) - warp(low))));
  show(budget);
}

// Draws the picture, and over each cell of `table` the colour that `tint` gives for its value.
function paint(canvas, picture, table, tint) {
  [canvas.width, canvas.height] = [picture.naturalWidth, picture.naturalHeight];
  const pen = canvas.getContext("2d");
  pen.drawImage(picture, 0, 0);
  const x = (column) => Math.round((column * canvas.width) / table[0].length);
  const y = (row) => Math.round((row * canvas.height) / table.length);
  table.forEach((cells, row) =>
    cells.forEach((value, column) => {
      pen.fillStyle = tint(value);
      pen.fillRect(x(column), y(row), x(column + 1) - x(column), y(row + 1) - y(row));
    }),
  );
}

function watchLayer() {
  const maps = all(".map").map((map) => {
    const [picture, merged, pruned] = map.children;
    const survivors = JSON.parse(map.dataset.survivor);
    const sizes = new Map();
    for (const survivor of survivors.flat()) sizes.set(survivor, (sizes.get(survivor) ?? 0) + 1);
    const hue = (survivor) => `hsl(${survivor * 68.75} 85% ${35 + (survivor % 3) * 15}% / 0.6)`;
    paint(merged, picture, survivors, (survivor) => (sizes.get(survivor) > 1 ? hue(survivor) : "transparent"));
    return [pruned, picture, JSON.parse(map.dataset.lastLayer)];
  });
  one("layer").oninput = () => {
    const layer = Number(one("layer").value);
    one("depth").textContent = layer;
    for (const map of maps) paint(...map, (last) => (last < layer ? "rgb(0 0 0 / 0.8)" : "transparent"));
  };
  one("layer").oninput();
}

watchBudget();
if (one("layer")) addEventListener("load", watchLayer);
