// The kernel sends one row at a time. Nothing here is parsed as HTML, and nothing is fetched.

// A key that comes sooner than this after a new row was meant for the row before.
const SETTLE_MS = 250;
const PATIENCE_MS = 2000;
const NO_KERNEL = "The review panel needs a running kernel: run this cell in JupyterLab.";

function add(parent, tag, name, attributes = {}) {
  const child = parent.appendChild(document.createElement(tag));
  if (name) child.className = `bcare-${name}`;
  for (const [key, value] of Object.entries(attributes)) child.setAttribute(key, value);
  return child;
}

function addButton(parent, text, cap, shortcuts, onClick) {
  const button = add(parent, "button", "", { type: "button", "aria-keyshortcuts": shortcuts });
  if (cap) add(button, "kbd", "", { "aria-hidden": "true" }).textContent = cap;
  button.append(text);
  button.addEventListener("click", onClick);
  return button;
}

/** Draw the panel. Returns its root, and a function that shows a state. */
function build(el, choices, act) {
  el.replaceChildren();
  const root = add(el, "div", "review", {
    tabindex: "0",
    role: "group",
    "aria-label": "Review panel",
    "data-lm-suppress-shortcuts": "true",
  });
  const head = add(root, "div", "head");
  const count = add(head, "span", "count");
  const bar = add(head, "progress", "", { "aria-label": "Items decided" });
  const row = add(root, "div", "row", { "aria-live": "polite", "aria-atomic": "true" });
  const item = add(row, "div", "item");
  const target = add(row, "div", "target", { dir: "auto" });
  const text = add(row, "div", "text", { dir: "auto", tabindex: "0" });
  const hint = add(row, "div", "model");

  const actions = new Map();
  const offer = (parent, name, cap, keys, message) => {
    for (const key of keys) actions.set(key.toLowerCase(), message);
    return addButton(parent, name, cap, keys.join(" "), () => act(message));
  };
  const labels = add(root, "div", "labels");
  const forRow = choices.map(({ label, keys, description }) => {
    const button = offer(labels, label, keys[0], keys, { action: "decide", label });
    if (description) button.title = description;
    return button;
  });
  const others = add(root, "div", "others");
  forRow.push(offer(others, "Unsure", "?", ["?"], { action: "unsure" }));
  forRow.push(offer(others, "Skip", "→", ["ArrowRight"], { action: "skip" }));
  const undo = offer(others, "Undo", "Backspace", ["Backspace"], { action: "undo" });
  add(others, "span", "focus").textContent = "Click the text to use the keys.";
  const notice = add(root, "div", "notice", { role: "alert" });
  const last = add(root, "div", "last", { role: "status" });

  root.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const isChord = event.ctrlKey || event.metaKey || event.altKey;
    const message = actions.get(isChord ? key === "z" && !event.shiftKey && "backspace" : key);
    // A held Enter would click a button again and again.
    if (message || (event.repeat && key === "enter")) {
      event.preventDefault();
      event.stopPropagation();
    }
    if (message && !event.repeat) act(message);
  });

  function show(state) {
    count.textContent = `${state.decided} of ${state.total} decided`;
    Object.assign(bar, { max: state.total, value: state.decided });
    item.textContent = state.row ? `Item ${state.row.item}` : "";
    target.textContent = state.row?.target ? `Target: ${state.row.target}` : "";
    text.textContent = state.row ? state.row.text : "Every item is decided, and saved.";
    text.scrollTop = 0;
    hint.textContent = state.row?.model ?? "";
    notice.textContent = state.notice;
    last.textContent = state.last;
    // `disabled` would drop the focus, and hand the next key to the notebook.
    for (const button of forRow) button.setAttribute("aria-disabled", !state.row);
    undo.setAttribute("aria-disabled", !state.last);
  }
  return { root, notice, show };
}

function render({ model, el }) {
  let panel, state, timer;
  const setReady = (isReady) => (panel.root.dataset.ready = isReady);

  function act(message) {
    if (panel.root.dataset.ready !== "true") return;
    if (!(message.action === "undo" ? state.last : state.row)) return;
    setReady(false);
    timer = setTimeout(() => {
      panel.notice.textContent = "Not saved yet: the kernel is busy or has stopped.";
    }, PATIENCE_MS);
    model.send({ ...message, turn: state.turn });
  }

  function receive(next) {
    state = next;
    panel ??= build(el, state.choices, act);
    panel.show(state);
    setReady(false);
    clearTimeout(timer);
    timer = setTimeout(() => setReady(true), SETTLE_MS);
  }

  el.textContent = NO_KERNEL;
  model.on("msg:custom", receive);
  model.send({ action: "show" });
  return () => {
    clearTimeout(timer);
    model.off("msg:custom", receive);
  };
}

export default { render };
