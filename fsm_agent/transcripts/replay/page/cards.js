// The conversation. Only a stretch of its cards is drawn, which grows as the reader scrolls.

const STRETCH = 100;
const HEAD = {lines: 6, characters: 500}, TAIL = {lines: 3, characters: 250};  // of a folded text

const drawn = {start: 0, end: 0, nodes: new Map(), unfolded: new Set()};

// A long text keeps its end too, since that is where a traceback has its cause.
function folded(text, scale) {
  const head = text.slice(0, scale * HEAD.characters).split("\n").slice(0, scale * HEAD.lines).join("\n");
  const tail = text.slice(-TAIL.characters).split("\n").slice(-TAIL.lines).join("\n");
  const hidden = text.length - head.length - tail.length;
  return hidden > 200 ? {head, tail, hidden} : null;
}

function textOf(place, text) {
  const fold = folded(text, ["person", "model"].includes(run.cards[place].kind) ? 3 : 1);
  if (!fold) return marked(text);
  const button = element("button", "fold"), isOpen = button.ariaExpanded = drawn.unfolded.has(place);
  button.addEventListener("click", () => toggleFold(place));
  button.textContent = isOpen ? "Show less" : `Show ${counted(fold.hidden, "more character")}`;
  return isOpen ? [...marked(text), button] : [...marked(fold.head), button, ...marked(fold.tail)];
}

function toggleFold(place) {
  if (!drawn.unfolded.delete(place)) drawn.unfolded.add(place);
  redraw(place);
  drawn.nodes.get(place).focus({preventScroll: true});
  if (!drawn.unfolded.has(place)) drawn.nodes.get(place).scrollIntoView({block: "nearest"});
}

function cardOf(place) {
  const card = run.cards[place], heading = element("div", "heading", element("b", "", ...marked(card.title)));
  if (card.id) heading.append(element("span", "label id", ...marked(card.id)));
  if (card.loop) {
    const [repeat, count, first] = card.loop, of = `${number(repeat)} of ${number(count)}`;
    const back = link(addressOfStep(run.cards[first].step), `loop: ${of}`);
    heading.append(element("span", "badge warn", repeat === 1 ? `a loop starts here: ${of}` : back));
  }
  heading.append(Object.assign(link(addressOfStep(card.step), "link"), {className: "own", tabIndex: -1}));
  const parts = card.parts.map(([kind, label, text]) => element("div", `part ${kind}`,
    label && element("span", "label", ...marked(label)), text && element("div", "text", ...textOf(place, text))));
  const flags = ["loop", "rules", "unplayed"].filter((flag) => card[flag]).join(" ");
  const node = element("article", `card ${card.kind} ${flags}`, heading, ...parts);
  node.tabIndex = -1;
  node.classList.toggle("now", place === currentCard());
  node.addEventListener("click", ({target}) => target.closest("a") || go(card.step, {scroll: false}));
  drawn.nodes.set(place, node);
  return node;
}

function redraw(place) {
  drawn.nodes.get(place)?.replaceWith(cardOf(place));
}

function itemsOf(start, end) {
  return run.cards.slice(start, end).map((card, offset) => {
    const before = run.cards[start + offset - 1], item = element("li", "", cardOf(start + offset));
    if (before?.turn !== card.turn || before.unplayed !== card.unplayed) {
      const phase = run.phases[card.turn], title = card.turn ? `Turn ${number(card.turn)}` : "Earlier runs";
      item.prepend(element("h2", "turn", title + (card.unplayed ? " · not replayed" : ""),
        phase === undefined ? "" : element("span", "badge phase", `phase: ${phase}`)));
    }
    return item;
  });
}

function drawAround(place) {
  drawn.start = drawn.end = Math.max(place - STRETCH, 0);
  drawn.nodes.clear();
  byId("messages").replaceChildren();
  drawLater(2 * STRETCH);
}

function drawLater(count = STRETCH) {
  byId("messages").append(...itemsOf(drawn.end, drawn.end + count));
  drawn.end = Math.min(drawn.end + count, run.cards.length);
  labelEnds();
}

function drawEarlier() {
  const first = byId("messages").firstChild, top = first.getBoundingClientRect().top, end = drawn.start;
  drawn.start = Math.max(end - STRETCH, 0);
  byId("messages").prepend(...itemsOf(drawn.start, end));
  labelEnds();
  scrollBy(0, first.getBoundingClientRect().top - top);
}

function labelEnds() {
  for (const [id, count] of [["earlier", drawn.start], ["later", run.cards.length - drawn.end]]) {
    Object.assign(byId(id), {hidden: !count, textContent: `${number(count)} ${id}`});
  }
}

function showCard(place, {scroll, focus}) {
  document.querySelector(".card.now")?.classList.remove("now");
  if (place < 0) return;
  if (!drawn.nodes.has(place)) drawAround(place);
  const node = drawn.nodes.get(place);
  node.classList.add("now");
  if (focus) node.focus({preventScroll: true});
  if (scroll) reveal(node.querySelector("mark") ?? node.parentNode, node.parentNode);
}

// The part of the window that no bar covers.
function clearView() {
  const bar = narrow.matches ? byId("machine").offsetHeight : 0;
  return {top: byId("tools").offsetHeight + 8, bottom: innerHeight - bar};
}

function cardsInView() {
  const {top, bottom} = clearView();
  return [...drawn.nodes.keys()].filter((place) => {
    const box = drawn.nodes.get(place).getBoundingClientRect();
    return box.bottom > top && box.top < bottom;
  });
}

// Brings `target` into view below the tools, together with the top of `whole` if both fit.
function reveal(target, whole) {
  const {top, bottom} = clearView();
  const inner = target.getBoundingClientRect(), outer = whole.getBoundingClientRect(), room = bottom - top;
  if (outer.top >= top && outer.bottom <= bottom) return;
  const isFar = target !== whole && inner.bottom - outer.top > room * 0.7;
  scrollBy(0, isFar ? inner.top - top - room / 3 : outer.top - top - within(room - outer.height, 0, room / 4));
}

for (const [id, draw] of [["earlier", drawEarlier], ["later", drawLater]]) {
  byId(id).addEventListener("click", () => draw());
  new IntersectionObserver((changes) => changes.at(-1).isIntersecting && draw(), {rootMargin: "600px"}).observe(byId(id));
}

