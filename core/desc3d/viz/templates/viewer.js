// A scan's points are about its own centre, in scan widths. Poses are 3x4, row by row.
const MOST_PIXELS = 800;
const decode = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const scans = data.scans.map((scan) => ({
  ...scan, points: new Float32Array(decode(scan.points).buffer), gaps: decode(scan.gaps), shown: true,
}));

function hue(degrees) {
  return [0, 8, 4].map((shift) => {
    const sector = (shift + degrees / 30) % 12;
    return 255 * (0.56 - 0.36 * Math.max(-1, Math.min(sector - 3, 9 - sector, 1)));
  });
}
const scanColour = (number) => hue(number === 1 ? 212 : (32 + 137.5 * number) % 360);
const gapColours = Array.from({ length: 256 }, (_, gap) => (gap === 255 ? [205, 207, 212] : hue(225 * (1 - gap / 254))));

function place(pose, x, y, z) {
  return [0, 4, 8].map((row) => pose[row] * x + pose[row + 1] * y + pose[row + 2] * z + pose[row + 3]);
}

class View {
  // `poseOf(scan)` is null for a scan that is not in this view. Views with the same `camera` move together.
  constructor(id, poseOf, camera, byGap = false) {
    Object.assign(this, { canvas: document.getElementById(id), poseOf, camera, byGap });
    camera.views.push(this);
  }

  // Fits the view to these scans, without their stray points.
  frame(chosen) {
    const present = chosen.filter(this.poseOf);
    const probes = (present.length ? present : scans.filter(this.poseOf)).flatMap((scan) => Array
      .from({ length: Math.min(300, scan.gaps.length) }, (_, i) => scan.points.subarray(3 * i, 3 * i + 3))
      .filter((point) => Math.hypot(...point) <= scan.width)
      .map((point) => place(this.poseOf(scan), ...point)));
    const axes = [0, 3, 6].map((row) => data.axes.slice(row, row + 3));
    const spans = axes.map((axis) => {
      const along = probes.map((p) => axis[0] * p[0] + axis[1] * p[1] + axis[2] * p[2]).sort((a, b) => a - b);
      return [0.002, 0.998].map((share) => along[Math.floor(share * along.length)] ?? 0);
    });
    this.centre = [0, 1, 2].map((k) => axes.reduce((sum, axis, i) => sum + (axis[k] * (spans[i][0] + spans[i][1])) / 2, 0));
    this.width = 1.15 * Math.max(spans[0][1] - spans[0][0], ((spans[1][1] - spans[1][0]) * 4) / 3) || 1;
  }

  // From a scan's own coordinates to a pixel's column and row, and its depth in pixels.
  toPixels(scan) {
    const { turn, shift, zoom } = this.camera, { width, height } = this.canvas, pose = this.poseOf(scan);
    return [0, 1, 2].flatMap((row) => [0, 1, 2, 3].map((column) => {
      const turned = [0, 1, 2].reduce((sum, k) => sum + turn[3 * row + k] * (pose[4 * k + column] - (column === 3 ? this.centre[k] : 0)), 0);
      return (turned * zoom * width) / this.width + (column === 3 ? shift[row] * width + [width / 2, height / 2, 0][row] : 0);
    }));
  }

  // A place on the screen, with the depth of the nearest point that is drawn.
  pick([right, down]) {
    this.camera.flush();
    const { width, height } = this.canvas, column = (right + 0.5) * width, row = down * width + height / 2;
    let least = Infinity, away = this.camera.shift[2];
    this.depths.forEach((depth, at) => {
      if (depth === Infinity) return;
      const distance = ((at % width) - column) ** 2 + (Math.floor(at / width) - row) ** 2;
      if (distance < least) [least, away] = [distance, depth / width];
    });
    return [right, down, away];
  }

  draw(width = Math.min(Math.round(this.canvas.clientWidth * devicePixelRatio), MOST_PIXELS)) {
    if (!width) return;
    const height = Math.round(0.75 * width);
    Object.assign(this.canvas, { width, height });
    const context = this.canvas.getContext("2d"), image = context.createImageData(width, height), pixels = image.data;
    const depths = (this.depths = new Float32Array(width * height).fill(Infinity));
    const visible = scans.filter((scan) => scan.shown && this.poseOf(scan));
    const spacing = 0.8 / Math.sqrt(Math.max(...visible.map((scan) => scan.gaps.length), 1));
    const size = Math.max(2, Math.min(7, Math.round((spacing * this.camera.zoom * width) / this.width)));
    for (const scan of visible) {
      const m = this.toPixels(scan), { points, gaps } = scan, own = scanColour(scan.number);
      for (let i = 0; i < gaps.length; i++) {
        const x = points[3 * i], y = points[3 * i + 1], z = points[3 * i + 2];
        const column = Math.floor(m[0] * x + m[1] * y + m[2] * z + m[3] - size / 2);
        const row = Math.floor(m[4] * x + m[5] * y + m[6] * z + m[7] - size / 2);
        if (!(column >= 0 && row >= 0 && column + size < width && row + size < height)) continue;
        // The jitter, far under a pixel, lets scans in exactly one plane mingle.
        const depth = m[8] * x + m[9] * y + m[10] * z + m[11] + 0.01 * ((0.618 * i) % 1), colour = this.byGap ? gapColours[gaps[i]] : own;
        for (let k = 0; k < size * size; k++) {
          const at = (row + Math.floor(k / size)) * width + column + (k % size);
          if (depth < depths[at]) {
            depths[at] = depth;
            pixels[4 * at] = colour[0]; pixels[4 * at + 1] = colour[1]; pixels[4 * at + 2] = colour[2]; pixels[4 * at + 3] = 255;
          }
        }
      }
    }
    shade(pixels, depths, width, size);
    context.putImageData(image, 0, 0);
    if (this.canvas.id === "matches") this.drawMatches(context);
  }

  drawMatches(context) {
    const [source, target] = scans.map((scan) => this.toPixels(scan));
    for (const line of [...data.lines].sort((a, b) => a[6] - b[6])) {
      context.strokeStyle = line[6] ? "rgb(10 150 60 / 70%)" : "rgb(211 54 45 / 40%)";
      context.beginPath();
      context.moveTo(...place(source, ...line.slice(0, 3)));
      context.lineTo(...place(target, ...line.slice(3, 6)));
      context.stroke();
    }
  }
}

// A pixel darkens as its neighbours stand before it, which shows shape without normals.
function shade(pixels, depths, width, step) {
  const neighbours = [-step, step, -step * width, step * width];
  for (let at = 0; at < depths.length; at++) {
    if (depths[at] === Infinity) continue;
    let behind = 0;
    for (const offset of neighbours) behind += Math.min(Math.max(depths[at] - depths[at + offset], 0) || 0, 6 * step);
    const light = 1 / (1 + (0.07 * behind) / step);
    for (let k = 0; k < 3; k++) pixels[4 * at + k] *= light;
  }
}
