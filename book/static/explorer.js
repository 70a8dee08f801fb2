// Draws the queues that bcare.chapter.explorer computed. Entry i of a curve is a budget of i + 1 percent.
(() => {
  const root = document.getElementById("explorer");
  const queues = JSON.parse(document.getElementById("explorer-data")?.textContent ?? "[]");
  if (!queues.length) {
    root.textContent = "No chapter of this build left a queue with a mistake in it.";
    return;
  }
  const menu = (name, label) =>
    `<div><label for="explorer-${name}">${label}</label><select id="explorer-${name}"></select></div>`;
  root.innerHTML = `
    <div class="controls">
      ${menu("setting", "Setting")}${menu("verifier", "Verifier")}
      ${menu("method", "Method")}${menu("rival", "Compare with")}
      <div class="wide">
        <label for="explorer-budget">Budget: <span id="explorer-share"></span> of the rows</label>
        <input id="explorer-budget" type="range" min="1" max="100" value="20">
      </div>
    </div>
    <p id="explorer-sentence" role="status"></p>
    <svg id="explorer-chart" role="img" aria-label="Share of errors caught against share of rows
      reviewed. The table below has the values at the chosen budget."></svg>
    <button id="explorer-enlarge" type="button">Full screen</button>
    <table class="table">
      <thead><tr><th>Queue</th><th>Errors caught</th><th>Share of all errors</th></tr></thead>
      <tbody id="explorer-rows"></tbody>
    </table>`;
  const part = (name) => document.getElementById(`explorer-${name}`);
  const count = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

  // Fill a menu and return its choice: the present one if it is still there, else the fallback.
  function offer(name, values, fallback) {
    const select = part(name);
    const chosen = [select.value, fallback, values[0]].find((each) => values.includes(each));
    if ([...select.options].map((option) => option.value).join() !== values.join()) {
      select.replaceChildren(...values.map((value) => new Option(value, value)));
    }
    return (select.value = chosen);
  }

  function shape(parent, tag, attributes, text = "") {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    return parent.appendChild(node);
  }

  // Drawn at the page's own width, so that the labels keep their size on a phone. On a wider page
  // the whole drawing is enlarged, labels and all.
  function chart(queue, lines, step) {
    const svg = part("chart"), width = Math.min(root.clientWidth, 680), height = 320;
    const x = (share) => 62 + share * (width - 82);
    const y = (share) => height - 44 - share * (height - 56);
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    svg.replaceChildren();
    for (const tick of [0, 0.25, 0.5, 0.75, 1]) {
      shape(svg, "path", { class: "grid", d: `M${x(0)} ${y(tick)}H${x(1)}M${x(tick)} ${y(0)}V${y(1)}` });
      shape(svg, "text", { x: x(tick), y: y(0) + 18 }, `${tick * 100}%`);
      shape(svg, "text", { x: x(0) - 22, y: y(tick) + 4 }, `${tick * 100}%`);
    }
    shape(svg, "text", { x: x(0.5), y: height - 6 }, "Rows reviewed, riskiest first");
    shape(svg, "text", { transform: `translate(13 ${y(0.5)}) rotate(-90)` }, "Errors caught");
    const across = queue.reviewed.map((rows) => x(rows / queue.rows));
    shape(svg, "path", { class: "budget", d: `M${across[step]} ${y(0)}V${y(1)}` });
    for (const { kind, caught } of [...lines].reverse()) {
      const up = caught.map((errors) => y(errors / queue.errors));
      const points = across.map((each, i) => `${each},${up[i]}`);
      shape(svg, "polyline", { class: kind, points: `${x(0)},${y(0)} ${points.join(" ")}` });
      shape(svg, "circle", { class: kind, cx: across[step], cy: up[step], r: 3.5 });
    }
    lines.forEach(({ kind, name }, i) => {
      const up = y(0) - 12 - 17 * (lines.length - 1 - i);
      shape(svg, "polyline", { class: `${kind} key`, points: `${x(1) - 30},${up} ${x(1) - 6},${up}` });
      shape(svg, "text", { class: "legend", x: x(1) - 36, y: up + 4 }, name);
    });
  }

  function table(queue, lines, step) {
    part("rows").replaceChildren();
    for (const { kind, name, caught } of lines) {
      const row = part("rows").insertRow(), heading = row.insertCell();
      row.dataset.kind = kind;
      const key = shape(heading, "svg", { width: 30, height: 10, "aria-hidden": true });
      shape(key, "polyline", { class: kind, points: "0,5 24,5" });
      heading.append(name);
      row.insertCell().textContent = count(caught[step]);
      row.insertCell().textContent = `${((100 * caught[step]) / queue.errors).toFixed(1)}%`;
    }
  }

  function update() {
    const setting = offer("setting", [...new Set(queues.map((each) => each.setting))]);
    const rated = queues.filter((each) => each.setting === setting);
    const verifier = offer("verifier", rated.map((each) => each.verifier));
    const queue = rated.find((each) => each.verifier === verifier);
    const methods = Object.keys(queue.caught);
    const method = offer("method", methods, "B-CARE");
    const rival = offer("rival", methods, "Predictive Entropy");
    const budget = part("budget").valueAsNumber, step = budget - 1;
    const { rows, errors, reviewed } = queue;
    const lines = [
      { kind: "method", name: method, caught: queue.caught[method] },
      { kind: "rival", name: rival, caught: queue.caught[rival] },
      { kind: "ceiling", name: "Ceiling", caught: reviewed.map((n) => Math.min(n, errors)) },
      { kind: "chance", name: "Chance", caught: reviewed.map((n) => (n * errors) / rows) },
    ];
    part("share").textContent = `${budget}%`;
    part("budget").setAttribute("aria-valuetext", `${budget}%`);
    part("sentence").textContent =
      `Reviewing ${count(reviewed[step])} of the ${count(rows)} rows by ${method} catches ` +
      `${count(queue.caught[method][step])} of the ${count(errors)} errors.`;
    chart(queue, lines, step);
    table(queue, lines, step);
  }

  part("enlarge").onclick = () =>
    document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen();
  root.addEventListener("input", update);
  addEventListener("resize", update);
  // After Back, a browser restores the controls between "load" and "pageshow", with no "input".
  addEventListener("pageshow", update);
  update();
})();
