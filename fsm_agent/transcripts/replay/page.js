"use strict";
// A step is [turn, rows, used, limits, cards], and a card is [kind, heading, text]. `rows` and `limits`
// are places in the recording's lists of those. `used` has an amount for each of `budgets`, or is empty.
// Recorded text only ever goes into textContent.

const TURN = 0, ROWS = 1, USED = 2, LIMITS = 3, CARDS = 4;
const REACH = 60;  // the cards shown on either side of the current step, so any length stays quick
const PLACES = 400;  // for marks along the slider
const TONES = {moment: "warn", violation: "bad"};

const byId = (id) => document.getElementById(id);
const {scope, budgets, recordings} = JSON.parse(byId("data").textContent);
const number = (value) => value.toLocaleString("en");

let recording, steps, cards, peaks, at, shown;

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), {className, textContent: text});
}

function jumpsTo(node, step) {
  node.addEventListener("click", () => step !== at && go(step));
  return node;
}

function toneOf(step) {
  const tones = step[CARDS].map(([kind]) => TONES[kind]);
  return tones.includes("bad") ? "bad" : tones.find(Boolean);
}

function load(index) {
  recording = recordings[index];
  steps = recording.steps.length ? recording.steps : [[0, [], [], 0, []]];
  cards = steps.flatMap((step, place) => step[CARDS].map((card) => ({card, place})));
  peaks = budgets.map((_, kind) => steps.reduce((most, step) => Math.max(most, step[USED][kind] ?? 0), 0));
  byId("name").textContent = recording.id;
  byId("about").textContent = recording.about;
  [byId("ending").textContent, byId("ending").className] = recording.ending;
  byId("remarks").replaceChildren(...recording.remarks.map(([text, tone]) => element("li", tone, text)));
  const figure = document.querySelectorAll("template.figure")[recording.figure];
  byId("figure").replaceChildren(figure.content.cloneNode(true));
  byId("slider").max = steps.length - 1;
  showMarks();
  shown = null;
  go(0);
}

function showMarks() {
  const marks = new Map();
  steps.forEach((step, place) => {
    const tone = toneOf(step), share = place / Math.max(steps.length - 1, 1);
    const key = `${Math.round(share * PLACES)} ${tone}`;
    if (tone && !marks.has(key)) {
      const mark = jumpsTo(element("i", tone), place);
      mark.style.left = `${100 * share}%`;
      mark.title = `Turn ${step[TURN]}: ${step[CARDS].find(([kind]) => TONES[kind] === tone)[1]}`;
      marks.set(key, mark);
    }
  });
  byId("marks").replaceChildren(...marks.values());
}

function go(step) {
  at = Math.min(Math.max(step, 0), steps.length - 1);
  byId("slider").value = at;
  byId("position").textContent =
    `Turn ${number(steps[at][TURN])} · step ${number(at + 1)} of ${number(steps.length)}`;
  byId("first").disabled = byId("back").disabled = at === 0;
  byId("last").disabled = byId("forward").disabled = byId("next-turn").disabled = at === steps.length - 1;
  byId("next-finding").disabled = finding(1) === at;
  showMachine();
  showBudgets();
  showCards();
}

// The last step that the machine took: turns after a stop are shown, but were never played.
function played() {
  let place = at;
  while (place > 0 && !steps[place][ROWS].length) place--;
  return steps[place];
}

function showMachine() {
  const rows = steps[at][ROWS].map((row) => recording.rows[row]);
  const standing = recording.rows[played()[ROWS].at(-1)];
  for (const lit of document.querySelectorAll("#figure .lit")) lit.classList.remove("lit");
  for (const id of [standing?.node, ...rows.map((row) => row.line)]) byId(id)?.classList.add("lit");
  byId("state").textContent = standing?.state ?? "";
  const lines = rows.map((row) => element("code", "", row.text));
  const none = element("span", "muted", "The machine did not get to this part of the recording.");
  byId("rows").replaceChildren(...(lines.length ? lines : [none]));
}

function showBudgets() {
  byId("budgets").replaceChildren(...budgets.map((name, kind) => {
    const used = played()[USED][kind] ?? 0, limit = recording.limits[played()[LIMITS]][kind];
    const about = name === "Tokens" && recording.estimated && used ? "≈ " : "";
    const meter = element("div", `budget ${!limit ? "unlimited" : used >= limit ? "spent" : ""}`);
    meter.append(
      element("span", "", name),
      element("b", "", `${about}${number(used)} / ${limit ? number(limit) : "∞"}`),
      Object.assign(element("progress", ""), {max: limit || peaks[kind] || 1, value: used, ariaLabel: name}),
    );
    return meter;
  }));
}

function showCards() {
  const coming = cards.findIndex(({place}) => place >= at);
  const middle = coming < 0 ? cards.length : coming;
  const start = Math.max(Math.floor(middle / REACH) - 1, 0) * REACH;
  if (shown?.start !== start) shown = {start, nodes: listCards(start, start + 3 * REACH)};
  let focus;
  for (const {node, place} of shown.nodes) {
    node.classList.toggle("later", place > at);
    node.classList.toggle("now", place === at);
    if (place < at || (place === at && focus?.place !== at)) focus = {node, place};
  }
  const list = byId("messages");
  list.scrollTop = focus ? focus.node.offsetTop - list.clientHeight / 3 : 0;
}

function listCards(start, end) {
  const nodes = [];
  let turn;
  for (const {card: [kind, heading, text], place} of cards.slice(start, end)) {
    const unplayed = !steps[place][ROWS].length;
    if (turn !== steps[place][TURN]) {
      turn = steps[place][TURN];
      const title = `Turn ${number(turn)}${unplayed ? " · not replayed" : ""}`;
      nodes.push({node: element("li", "turn", title), place});
    }
    const node = element("li", `card ${kind}${unplayed ? " unplayed" : ""}`);
    node.append(element("b", "", heading), element("div", "", text));
    nodes.push({node, place});
  }
  const more = (count, word, {place}) => jumpsTo(element("li", "more", `${number(count)} ${word}`), place);
  byId("messages").replaceChildren(
    ...(start > 0 ? [more(start, "earlier", cards[start - 1])] : []),
    ...nodes.map(({node, place}) => jumpsTo(node, place)),
    ...(end < cards.length ? [more(cards.length - end, "later", cards[end])] : []),
  );
  return nodes;
}

function seek(direction, wanted) {
  for (let place = at + direction; steps[place]; place += direction) if (wanted(place)) return place;
  return undefined;
}

function finding(direction) {
  return seek(direction, (place) => toneOf(steps[place])) ?? at;
}

function turnEnd(direction) {
  return seek(direction, (place) => steps[place + 1]?.[TURN] !== steps[place][TURN]) ?? direction * at;
}

const MOVES = [
  ["Home", "first", () => 0],
  ["End", "last", () => steps.length - 1],
  ["ArrowLeft", "back", () => at - 1],
  ["ArrowRight", "forward", () => at + 1],
  ["ArrowUp", "", () => turnEnd(-1)],
  ["ArrowDown", "next-turn", () => turnEnd(1)],
  ["p", "", () => finding(-1)],
  ["n", "next-finding", () => finding(1)],
];

for (const [, id, target] of MOVES) byId(id)?.addEventListener("click", () => go(target()));
document.addEventListener("keydown", (event) => {
  const move = MOVES.find(([key]) => key.toLowerCase() === event.key.toLowerCase());
  const choosing = event.target === byId("recordings") && /^Arrow(Up|Down)$/.test(event.key);
  if (move && !choosing && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    go(move[2]());
  }
});
byId("slider").addEventListener("input", (event) => go(Number(event.target.value)));
byId("recordings").addEventListener("change", (event) => load(event.target.selectedIndex));

byId("recordings").append(...recordings.map(({id, ending}) => element("option", "", `${id}: ${ending[0]}`)));
byId("scope").textContent = scope;
byId("chooser").hidden = scope === "1 recording";
load(0);
