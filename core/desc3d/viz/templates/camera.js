// Screen coordinates are in canvas widths from a canvas's middle: right, down and away.
// A point p of a view's framed scene is at zoom * turn * p + shift. The 3x3 turn is row by row.
class Camera {
  views = [];

  reset() {
    Object.assign(this, { turn: data.axes.map((value, k) => (k < 3 ? value : -value)), shift: [0, 0, 0], zoom: 1 });
    this.redraw();
  }

  pan(right, down) {
    this.shift[0] += right;
    this.shift[1] += down;
    this.redraw();
  }

  // The near side moves right and down by these angles, and the pivot stays where it is.
  rotate(right, down, pivot) {
    [right, down].forEach((angle, axis) => {
      const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
      const turned = (across, away) => [across * cos - away * sin, away * cos + across * sin];
      for (let k = 0; k < 3; k++) [this.turn[3 * axis + k], this.turn[6 + k]] = turned(this.turn[3 * axis + k], this.turn[6 + k]);
      const [across, away] = turned(this.shift[axis] - pivot[axis], this.shift[2] - pivot[2]);
      [this.shift[axis], this.shift[2]] = [pivot[axis] + across, pivot[2] + away];
    });
    this.redraw();
  }

  magnify(factor, [right, down]) {
    const allowed = clamp(this.zoom * factor, 0.1, 1000) / this.zoom;
    this.zoom *= allowed;
    this.shift = [right, down, 0].map((fixed, k) => fixed + (this.shift[k] - fixed) * allowed);
    this.redraw();
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => this.flush());
  }

  // Draws now what is waiting to be drawn.
  flush() {
    if (!this.frame) return;
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    for (const view of this.views) view.draw();
  }
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}
