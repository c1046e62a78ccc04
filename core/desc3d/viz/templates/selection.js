// Which scans are shown. The choice is kept in the browser's history, and both the boxes and the views follow it.
// It has the numbers `shown`, those that the views are `framed` on, and a `label`. Null is all scans.
function selectScans(camera) {
  const boxes = new Map([...document.querySelectorAll("[data-scan]")].map((box) => [+box.dataset.scan, box]));
  const nameOf = (number) => boxes.get(number).ariaLabel;
  let framing;

  function follow() {
    const { shown, framed, label } = history.state ?? {};
    for (const scan of scans) boxes.get(scan.number).checked = scan.shown = shown?.includes(scan.number) ?? true;
    document.getElementById("showing").textContent = label ?? "";
    if (framing !== String(framed)) {
      framing = String(framed);
      for (const view of camera.views) view.frame(scans.filter((scan) => framed?.includes(scan.number) ?? scan.framed));
      camera.reset();
    }
    camera.redraw();
  }

  function choose(choice) {
    history.pushState(choice, "");
    framing = undefined;
    follow();
  }

  function show(shown, subject, label) {
    const absent = scans.filter((scan) => subject.includes(scan.number) && !scan.after);
    const remark = absent.map((scan) => ` ${nameOf(scan.number)} is left out, so only Before has it.`).join("");
    choose({ shown, framed: data.close ? subject : shown, label: `Showing ${label}.${remark}` });
    document.getElementById("views").scrollIntoView();
  }

  document.addEventListener("click", (event) => {
    const { focus, pair } = event.target.closest("[data-focus], [data-pair]")?.dataset ?? {};
    if (!focus && !pair) return;
    event.preventDefault();
    if (focus) {
      const others = data.neighbours[focus];
      const company = data.close ? "in the scene" : `with its neighbours: ${others.join(", ")}`;
      show([+focus, ...others], [+focus], `${nameOf(+focus)} (${focus}) ${company}`);
    } else {
      const ends = pair.split(" ").map(Number);
      show(ends, ends, ends.map((number) => `${nameOf(number)} (${number})`).join(" and "));
    }
  });
  document.getElementById("all").onclick = () => choose(null);
  document.getElementById("boxes").onchange = () => {
    const shown = [...boxes.keys()].filter((number) => boxes.get(number).checked);
    const label = shown.length < boxes.size ? `Showing ${shown.length} of ${boxes.size} scans.` : "";
    history.replaceState({ ...history.state, shown, label }, "");
    follow();
  };
  window.onpopstate = window.onpageshow = follow;
  follow();
}
