// Searches the text of every card of the run, whether it is drawn or folded or neither.

const MAX_MARKS = 500;  // in one text

let pattern = null, matches = [];  // the places of the cards that have it
let opened = null;  // the card that was unfolded to show its match

function marked(text) {
  const nodes = [];
  let end = 0;
  for (const found of pattern ? text.matchAll(pattern) : []) {
    nodes.push(text.slice(end, found.index), element("mark", "", found[0]));
    end = found.index + found[0].length;
    if (nodes.length >= 2 * MAX_MARKS) break;
  }
  return [...nodes, text.slice(end)];
}

// An argument is found as the page shows it, and as a log would have it.
const spellings = (name, text) => [`${name} ${text}`, `"${name}": ${text}`, `"${name}": ${JSON.stringify(text)}`];

function search() {
  const words = byId("search").value.trim().split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  pattern = words[0] ? new RegExp(words.join("\\s+"), "giu") : null;
  const has = (text) => text.search(pattern) >= 0;
  const isMatch = (card) => has(card.title) || has(card.id ?? "") || card.parts.some(([kind, label, text]) =>
    has(text) || (kind === "breach" && has(label)) || (kind === "argument" && spellings(label, text).some(has)));
  matches = pattern ? run.cards.flatMap((card, place) => isMatch(card) ? [place] : []) : [];
  drawn.unfolded.delete(opened);
  drawAround(currentCard());
}

function unfoldMatch(place) {
  if (place !== opened && drawn.unfolded.delete(opened)) redraw(opened);
  opened = matches.includes(place) && !drawn.unfolded.has(place) ? place : place === opened ? opened : null;
  if (opened === null) return;
  drawn.unfolded.add(place);
  redraw(place);
}

// Goes to the nearest match after a card, or before it, and round the end of the run.
function goToMatch(direction, from = currentCard()) {
  const place = direction > 0
    ? matches.find((each) => each > from) ?? matches[0]
    : matches.findLast((each) => each < from) ?? matches.at(-1);
  if (place !== undefined) unfoldMatch(place);
  go(run.cards[place]?.step ?? at);
}

function showMatchCount() {
  const place = matches.indexOf(currentCard());
  const count = place < 0 ? counted(matches.length, "match", "matches") : `${number(place + 1)} of ${number(matches.length)}`;
  byId("matches").textContent = pattern ? count + (run.cut ? ", but cut text is not searched" : "") : "";
  byId("previous-match").hidden = byId("next-match").hidden = !matches.length;
}

byId("search").addEventListener("input", () => {
  search();
  goToMatch(1, currentCard() - 1);
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") goToMatch(event.shiftKey ? -1 : 1);
});
byId("previous-match").addEventListener("click", () => goToMatch(-1));
byId("next-match").addEventListener("click", () => goToMatch(1));

