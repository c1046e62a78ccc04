// Mouse, touch and keys, for one view.
const RADIANS_PER_WIDTH = 4, KEY_STEP = 0.05, KEY_ZOOM = 1.25;
// In the logarithm of the zoom. A trackpad's pinch arrives as small steps of the wheel, with Ctrl.
const ZOOM_PER_PIXEL = 0.002, PINCH_PER_PIXEL = 0.01, MOST_PER_STEP = 0.4;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function control(view) {
  const { canvas, camera } = view, pointers = new Map();
  let pivot = null;

  function onScreen({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    return [(clientX - left) / width - 0.5, (clientY - top - height / 2) / width];
  }

  function grip() {
    const [one, other = one] = pointers.values();
    return { middle: [0, 1].map((k) => (one[k] + other[k]) / 2), spread: Math.hypot(one[0] - other[0], one[1] - other[1]) };
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    canvas.classList.toggle("active", event.pointerType === "mouse");
    pointers.set(event.pointerId, onScreen(event));
    pivot = null;
  };
  canvas.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const from = grip();
    pointers.set(event.pointerId, onScreen(event));
    const to = grip(), [right, down] = [0, 1].map((k) => to.middle[k] - from.middle[k]);
    if (pointers.size > 1 || event.shiftKey || event.buttons > 1) {
      camera.pan(right, down);
      if (from.spread && to.spread) camera.magnify(to.spread / from.spread, to.middle);
      pivot = null;
    } else if (pivot || event.pointerType !== "touch" || Math.abs(right) > Math.abs(down)) {
      // A finger that sets off up or down is about to scroll the page.
      pivot ??= view.pick(from.middle);
      camera.rotate(RADIANS_PER_WIDTH * right, RADIANS_PER_WIDTH * down, pivot);
    }
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onpointerleave = canvas.onblur = () => canvas.classList.remove("active");
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.ondblclick = () => camera.reset();
  canvas.addEventListener("touchmove", (event) => event.touches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });

  // The wheel scrolls the page, unless this view was clicked and the pointer has not left it since.
  canvas.addEventListener("wheel", (event) => {
    if (!(event.ctrlKey || event.metaKey || canvas.classList.contains("active"))) return;
    event.preventDefault();
    const pixels = event.deltaY * [1, 33, canvas.clientHeight][event.deltaMode];
    const step = clamp(pixels * (event.ctrlKey ? PINCH_PER_PIXEL : ZOOM_PER_PIXEL), -MOST_PER_STEP, MOST_PER_STEP);
    camera.magnify(Math.exp(-step), onScreen(event));
  }, { passive: false });

  canvas.onkeydown = (event) => {
    // Alt with an arrow is Back, and Ctrl with + is the browser's own zoom.
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const step = ARROWS[event.key]?.map((sign) => sign * KEY_STEP);
    if (step && event.shiftKey) camera.pan(...step);
    else if (step) camera.rotate(RADIANS_PER_WIDTH * step[0], RADIANS_PER_WIDTH * step[1], view.pick([0, 0]));
    else if (["+", "=", "-"].includes(event.key)) camera.magnify(event.key === "-" ? 1 / KEY_ZOOM : KEY_ZOOM, [0, 0]);
    else if (event.key === "0") camera.reset();
    else if (event.key === "Escape") canvas.blur();
    else return;
    event.preventDefault();
  };
}
