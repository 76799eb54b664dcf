// Draws each stage on its canvas. Boxes are rows that start with x1, y1, x2, y2, in the network's pixels.
const GOOD = "#35d07f", BAD = "#ff6b5e", PLAIN = "#ffd84d";
const [width, height] = data.size, zoom = 1200 / Math.max(width, height);

async function loaded(url) {
  const image = new Image();
  image.src = url;
  await image.decode();
  return image;
}

const photo = await loaded(data.picture);
for (const part of [...data.levels, ...data.pooled]) part.map = await loaded(part.map);
for (const level of data.levels) {
  level.scores = Array.from(atob(level.objectness), (byte) => byte.charCodeAt(0) / 255);
  level.best = level.scores.reduce((a, b) => Math.max(a, b));
}
const liveliest = data.levels.reduce((a, b) => (b.best > a.best ? b : a));

// `draw` is called at first, and whenever one of the section's controls changes.
function stage(id, dimming, draw) {
  const section = document.getElementById(id);
  if (!section) return;
  const [canvas, select, input, output] = ["canvas", "select", "input", "output"].map((s) => section.querySelector(s));
  [canvas.width, canvas.height] = [Math.ceil(width * zoom), Math.ceil(height * zoom)];
  if (select && id !== "features") select.selectedIndex = data.levels.indexOf(liveliest);
  const pen = canvas.getContext("2d");
  section.oninput = () => {
    pen.reset();
    pen.drawImage(photo, 0, 0, canvas.width, canvas.height);
    pen.fillStyle = `rgb(0 0 0 / ${dimming})`;
    pen.fillRect(0, 0, canvas.width, canvas.height);
    if (output) output.value = input.value;
    draw({ pen, section, level: data.levels[select?.selectedIndex], value: +input?.value, checked: input?.checked });
  };
  section.oninput();
  return section;
}

function box(pen, row, colour, line, label) {
  const [x1, y1, x2, y2] = row.map((value) => value * zoom);
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: line, font: "600 22px system-ui, sans-serif" });
  pen.strokeRect(x1, y1, x2 - x1, y2 - y1);
  if (!label) return;
  const room = pen.measureText(label).width + 12, left = Math.min(x1, pen.canvas.width - room), top = Math.max(0, y1 - 28);
  pen.fillRect(left, top, room, 28);
  pen.fillStyle = "#000";
  pen.fillText(label, left + 6, top + 21);
}

function scoresAt(level, cell) {
  return level.scores.slice(cell * level.anchors.length, (cell + 1) * level.anchors.length);
}

stage("features", 0, ({ pen, level, value }) => {
  Object.assign(pen, { globalAlpha: value, imageSmoothingEnabled: false });
  pen.drawImage(level.map, 0, 0, level.shape[2] * level.step[0] * zoom, level.shape[1] * level.step[1] * zoom);
});

const bestCell = Math.floor(liveliest.scores.indexOf(liveliest.best) / liveliest.anchors.length);
let picked = [bestCell % liveliest.shape[2], Math.floor(bestCell / liveliest.shape[2])]
  .map((cell, axis) => (cell + 0.5) * liveliest.step[axis]);
const anchors = stage("anchors", 0.35, ({ pen, section, level }) => {
  const [column, row] = picked.map((at, axis) => Math.min(Math.floor(at / level.step[axis]), level.shape[2 - axis] - 1));
  const scores = scoresAt(level, row * level.shape[2] + column), corner = [column * level.step[0], row * level.step[1]];
  const table = section.querySelector("table");
  table.innerHTML = "<tr><th>width × height<th>objectness</tr>";
  level.anchors.forEach((anchor, i) => {
    const best = i === scores.indexOf(Math.max(...scores));
    box(pen, anchor.map((value, j) => value + corner[j % 2]), best ? GOOD : PLAIN, best ? 6 : 2);
    const line = table.insertRow();
    line.insertCell().textContent = `${Math.round(anchor[2] - anchor[0])} × ${Math.round(anchor[3] - anchor[1])}`;
    line.insertCell().textContent = scores[i].toFixed(2);
  });
  box(pen, [...corner, corner[0] + level.step[0], corner[1] + level.step[1]], "#fff", 3);
  section.querySelector(".cell").textContent = `Row ${row}, column ${column}`;
});
anchors.querySelector("canvas").onclick = ({ offsetX, offsetY, target }) => {
  picked = [(offsetX / target.clientWidth) * width, (offsetY / target.clientHeight) * height];
  anchors.oninput();
};

stage("objectness", 0.6, ({ pen, level }) => {
  const [, rows, columns] = level.shape, [x, y] = level.step.map((step) => step * zoom);
  for (let cell = 0; cell < rows * columns; cell++) {
    const best = Math.max(...scoresAt(level, cell));
    pen.fillStyle = `hsl(${55 * best} 100% 58% / ${0.85 * best})`;
    pen.fillRect((cell % columns) * x, Math.floor(cell / columns) * y, x, y);
  }
});

for (const id of ["candidates", "proposals"]) {
  stage(id, 0.35, ({ pen, value }) => {
    pen.globalAlpha = Math.min(1, Math.max(0.15, 5 / Math.sqrt(value)));
    for (const row of data[id].slice(0, value)) box(pen, row, PLAIN, 2);
  });
}

document.querySelectorAll("#pooled canvas").forEach((canvas, i) => {
  const pen = canvas.getContext("2d"), side = canvas.height;
  const [x1, y1, x2, y2] = data.pooled[i].row.map((value) => (value * photo.width) / width);
  pen.drawImage(photo, x1, y1, x2 - x1, y2 - y1, 0, 0, side, side);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(data.pooled[i].map, canvas.width - side, 0, side, side);
});

stage("found", 0, ({ pen, section, value }) => {
  const rows = data.found.filter((row) => row[4] > value);
  for (const row of rows.toReversed()) {
    const { name, colour } = data.classes[row[5]];
    box(pen, row, colour, 4, `${name} ${row[4].toFixed(2)}`);
  }
  section.querySelector(".count").textContent = `${rows.length} shown`;
});

stage("objects", 0.2, ({ pen }) => {
  data.objects.forEach((object, i) => box(pen, object.box, object.reason ? BAD : GOOD, 4, `${i + 1}`));
});

for (const id of ["sampled_anchors", "sampled_rois"]) {
  stage(id, 0.35, ({ pen, checked }) => {
    for (const row of data[id]) if (row[4] === 0 && checked) box(pen, row, BAD, 1);
    for (const row of data[id]) if (row[4] > 0) box(pen, row, GOOD, 2);
    for (const object of data.objects) box(pen, object.box, "#fff", 4);
  });
}
document.body.dataset.ready = "yes";
