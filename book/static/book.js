// What the theme lacks: a cue on whatever scrolls sideways, a menu that closes, plain search excerpts.
const SCROLLERS = ".cell_output .output.text_html, .cell_output > a.image-reference, .pst-scrollable-table-container";

addEventListener("load", () => {
  const watcher = new ResizeObserver((changes) => {
    for (const { target } of changes) {
      target.previousElementSibling.hidden = target.scrollWidth <= target.clientWidth + 1;
    }
  });
  for (const scroller of document.querySelectorAll(SCROLLERS)) {
    const cue = { className: "scroll-cue", textContent: "Scroll sideways for more →", hidden: true };
    scroller.before(Object.assign(document.createElement("div"), cue));
    watcher.observe(scroller);
  }
});

addEventListener("click", ({ target }) => target.closest("dialog a[href]")?.closest("dialog").close());

// An excerpt comes from the prose, not from the code or from the contents list meant for printing.
addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  const whole = Search.htmlToText;
  Search.htmlToText = (source, anchor) => {
    const page = new DOMParser().parseFromString(source, "text/html");
    const text = page.querySelector("article.bd-article");
    text.querySelectorAll("h1, details.hide, .cell_input").forEach((each) => each.remove());
    text.querySelectorAll("td, th").forEach((each) => each.append(" "));
    const within = anchor && text.querySelector(anchor)?.textContent.trim() ? anchor : "";
    return whole(`<div role="main">${text.innerHTML}</div>`, within);
  };
}, { capture: true });
