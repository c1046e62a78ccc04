// The source as aligned, but set beside the target.
function apart(scan) {
  const right = data.axes.slice(0, 3);
  return scan.after.map((value, k) => (k % 4 === 3 ? (scan.number - 0.5) * 1.1 * right[(k - 3) / 4] : value));
}

const camera = new Camera();
for (const { id } of document.querySelectorAll("canvas")) {
  const poseOf = { before: (scan) => scan.before, matches: apart }[id] ?? ((scan) => scan.after);
  const view = new View(id, poseOf, camera, id === "residuals");
  view.frame(scans.filter((scan) => scan.framed));
  control(view);
}
camera.reset();
if (data.neighbours) selectScans(camera);
camera.flush();
window.onresize = window.onafterprint = () => camera.redraw();
window.onbeforeprint = () => camera.views.forEach((view) => view.draw(MOST_PIXELS));

for (const mark of document.querySelectorAll("[data-swatch]")) mark.style.color = `rgb(${scanColour(+mark.dataset.swatch)})`;
for (const bar of document.querySelectorAll("[data-gap]")) bar.style.fill = `rgb(${gapColours[+bar.dataset.gap]})`;
