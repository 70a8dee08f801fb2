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
  button.addEventListener("mousedown", (event) => event.preventDefault());
  return button;
}

/** Draw the panel. Returns its root, and a function that shows a state. */
function build(el, choices, act, signal) {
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
  const heading = add(row, "div", "target");
  const caption = add(heading, "span");
  const target = add(heading, "bdi");
  const text = add(row, "div", "text", { dir: "auto", tabindex: "0" });
  const more = add(row, "div", "more");
  const hint = add(row, "div", "model");

  const actions = new Map();
  const offer = (parent, name, cap, keys, message) => {
    for (const key of keys) actions.set(key.toLowerCase(), message);
    return addButton(parent, name, cap, keys.join(" "), () => {
      // A button that kept the focus would be pressed again by Space or Enter, for the next item.
      text.focus({ preventScroll: true });
      act(message);
    });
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
  const revisit = offer(others, "", "", [], { action: "revisit" });
  add(others, "span", "focus").textContent = "Click the text to use the keys.";
  const notice = add(root, "div", "notice", { role: "alert" });
  const last = add(root, "div", "last", { role: "status" });

  function cue() {
    const isCut = text.scrollTop + text.clientHeight < text.scrollHeight - 2;
    more.textContent = isCut ? "↓ The text goes on: scroll, or press the down arrow." : "";
  }
  text.addEventListener("scroll", cue);
  new ResizeObserver(cue).observe(text);

  // A notebook takes letters and arrows for commands, some of them on the way down to the panel.
  // So while the focus is here, only Tab, Escape and chords that are not ours go any further.
  function press(event) {
    if (!root.contains(event.target)) return;
    const key = event.key.toLowerCase();
    const isChord = event.ctrlKey || event.metaKey || event.altKey;
    const message = actions.get(isChord ? key === "z" && !event.shiftKey && "backspace" : key);
    if (!message && (isChord || key === "tab" || key === "escape")) return;
    event.stopImmediatePropagation();
    // Space would scroll the panel out of sight.
    const lines = { arrowdown: 1, arrowup: -1, " ": event.target.closest("button") ? 0 : 2 }[key];
    if (lines) text.scrollBy(0, (lines * text.clientHeight) / 3);
    if (message || lines) event.preventDefault();
    if (message && !event.repeat) act(message);
  }
  window.addEventListener("keydown", press, { capture: true, signal });

  function show(state) {
    count.textContent = `${state.decided} of ${state.total} decided`;
    if (state.reviewer) count.append(` by ${state.reviewer}`);
    revisit.textContent = `Revisit ${state.unsure} unsure`;
    revisit.hidden = !state.unsure;
    Object.assign(bar, { max: state.total, value: state.decided });
    item.textContent = state.row ? `Item ${state.row.item}` : "";
    caption.textContent = state.row?.target ? "Target: " : "";
    target.textContent = state.row?.target ?? "";
    text.textContent = state.row ? state.row.text : state.ending;
    text.scrollTop = 0;
    cue();
    hint.textContent = state.row?.model ?? "";
    notice.textContent = state.notice;
    last.textContent = state.last;
    // `disabled` would drop the focus, and hand the next key to the notebook.
    for (const button of forRow) button.setAttribute("aria-disabled", !state.row);
    undo.setAttribute("aria-disabled", !state.last);
  }
  return { root, notice, show };
}

/** Ask which of a team's reviewers this is. */
function ask(el, names, send) {
  el.replaceChildren();
  const root = add(el, "div", "review", { role: "group", "aria-label": "Who is reviewing?" });
  add(root, "div", "target").textContent = "Who is reviewing?";
  const row = add(root, "div", "labels");
  for (const name of names) addButton(row, name, "", "", () => send({ action: "join", name }));
}

function render({ model, el }) {
  let panel, state, timer, isWaiting, wantsUndo;
  const closed = new AbortController();
  const setReady = (isReady) => (panel.root.dataset.ready = isReady);

  function act(message) {
    // An undo is about the decision just made, so it is never too early: at worst it waits.
    if (message.action === "undo" && isWaiting) wantsUndo = true;
    if (isWaiting || (message.action !== "undo" && panel.root.dataset.ready !== "true")) return;
    if (!({ undo: state.last, revisit: state.unsure }[message.action] ?? state.row)) return;
    setReady(false);
    isWaiting = true;
    clearTimeout(timer);
    timer = setTimeout(() => {
      panel.notice.textContent = "Not saved yet: the kernel is busy or has stopped.";
    }, PATIENCE_MS);
    model.send({ ...message, turn: state.turn });
  }

  function receive(next) {
    if (next.team) return ask(el, next.team, (message) => model.send(message));
    state = next;
    panel ??= build(el, state.choices, act, closed.signal);
    panel.show(state);
    setReady(false);
    clearTimeout(timer);
    timer = setTimeout(() => setReady(true), SETTLE_MS);
    isWaiting = false;
    if (wantsUndo) act({ action: "undo" });
    wantsUndo = false;
  }

  el.textContent = NO_KERNEL;
  model.on("msg:custom", receive);
  model.send({ action: "show" });
  return () => {
    clearTimeout(timer);
    closed.abort();
    model.off("msg:custom", receive);
  };
}

export default { render };
