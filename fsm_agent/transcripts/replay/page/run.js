// One run. A step is [turn, card, rows, used, limits]. `card` is the latest one so far, `rows` are places
// among the figure's, `used` has an amount for each budget, and `limits` is a place among the run's.
// A step without rows is a part of the recording that was not replayed.

const TURN = 0, CARD = 1, ROWS = 2, USED = 3, LIMITS = 4;
const PLACES = 400;  // for marks along the slider
const OUTLINED = 500;  // findings; the keys and buttons reach the rest

let row, run, figure, at = 0;  // the run's row of the table, its cards and steps, its diagram, and the step

const currentCard = () => run.steps[at][CARD];
const addressOfStep = (step) => ({run: row.name, step: step + 1, q: byId("search").value});
const toneOf = (card) => card.rules || card.parts.some(([, label]) => label === "cause") ? "bad"
  : card.kind === "move" ? "reordered" : "warn";

async function loadRun(wanted) {
  if (wanted === row || !wanted.held) return wanted === row ? [run, figure] : [];
  const loaded = await unpack(`run-${wanted.block}`);
  if (!loaded.steps.length) loaded.steps.push([0, -1, [], [], 0]);
  loaded.steps.forEach((step, place) => step[CARD] >= 0 && (loaded.cards[step[CARD]].step ??= place));
  loaded.peaks = loaded.budgets.map((_, kind) => loaded.steps.reduce((most, x) => Math.max(most, x[USED][kind] ?? 0), 0));
  return [loaded, await unpack(`figure-${loaded.figure}`)];
}

function showRun(wanted, loaded, fields) {
  const isNew = wanted !== row, isOtherSearch = byId("search").value !== (fields.q ?? "");
  [row, run, figure] = [wanted, ...loaded];
  document.title = `Replay of ${row.id}`;
  byId("all").href = addressOf(view);
  byId("search").value = fields.q ?? "";
  if (isNew) showHeader();
  if (!run) return byId("name").focus();
  if (isNew) setUpRun();
  if (isNew || isOtherSearch) search();
  const step = stepOf(fields);
  unfoldMatch(run.steps[step][CARD]);
  if (!step) scrollTo(0, 0);
  go(step, {scroll: step > 0, focus: step > 0});
  if (!step) byId("name").focus();
}

function stepOf({step, turn, rule}) {
  if (step || !turn) return within((parseInt(step) || 1) - 1, 0, run.steps.length - 1);
  const breach = run.cards.find((card) => card.turn === Number(turn) && card.rules?.includes(rule));
  return (breach ?? run.cards.find((card) => card.turn >= Number(turn)) ?? run.cards.at(-1))?.step ?? 0;
}

function showHeader() {
  const remarks = [...(row.cause ? [[`Cause: ${row.cause}`, "bad"]] : []), ...row.remarks];
  if (run?.cut) {
    remarks.unshift([`This run is too large to show whole. The middle of its ${counted(run.cut, "longest text")} `
      + "is left out, and search does not cover that.", "warn"]);
  }
  const items = remarks.map(([text, tone]) => element("li", tone, text));
  byId("remarks").replaceChildren(...(data.runs.length === 1 ? noticeItems() : []), ...items);
  byId("all").hidden = data.runs.length === 1;
  byId("name").textContent = row.id;
  const broken = row.breaches.length && element("span", "badge bad", counted(row.breaches.length, "breach", "breaches"));
  byId("ending").replaceChildren(endingBadge(row), " ", broken || "");
  byId("about").textContent = `${row.about}${row.dollars ? "" : ", cost unknown"} · ${row.file}`;
  byId("held").hidden = !run;
  byId("absent").hidden = Boolean(run);
  if (run) return;
  byId("why-absent").textContent = "The messages of this run did not fit in this page, so they cannot be read or "
    + "searched here. This command writes a page with all of them"
    + (row.pick.startsWith("- ") ? ", if you pipe the same input into it:" : ":");
  byId("command").textContent = data.command.join(` ${row.pick} `);
  byId("copy").textContent = "Copy the command";
  byId("absent-breaches").replaceChildren(...row.breaches.slice(0, OUTLINED).map(([rule, turn, tool, refused]) =>
    element("li", "", `Turn ${number(turn)}: ${tool} ${refused ? "was refused by" : "broke"} “${data.rules[rule].name}”`)));
}

function setUpRun() {
  at = 0;
  drawn.unfolded.clear();
  byId("figure").innerHTML = figure.svg;  // written by diagrams/figure.py, which escapes all text
  byId("slider").max = run.steps.length - 1;
  const findings = run.cards.filter((card) => card.finding), marks = new Map();
  const title = (card) => card.rules ? card.parts[0][1] : card.loop ? `a loop of ${card.title} starts` : card.title;
  const leadingTo = (card, ...text) => Object.assign(link({run: row.name, step: card.step + 1}, ...text), {className: toneOf(card)});
  for (const card of findings) {
    const share = card.step / Math.max(run.steps.length - 1, 1), key = `${Math.round(share * PLACES)} ${toneOf(card)}`;
    if (marks.has(key)) continue;
    marks.set(key, Object.assign(leadingTo(card), {title: `Turn ${card.turn}: ${title(card)}`, tabIndex: -1}));
    marks.get(key).style.left = `${100 * share}%`;
  }
  byId("marks").replaceChildren(...marks.values());
  const [summary, list] = byId("outline").children;
  summary.textContent = counted(findings.length, "finding") + (findings.length > OUTLINED ? `: the first ${OUTLINED}` : "");
  list.replaceChildren(...findings.slice(0, OUTLINED).map((card) =>
    element("li", "", leadingTo(card, element("b", "", `Turn ${number(card.turn)}`), ` ${title(card)}`))));
  byId("outline").open = !narrow.matches;
}

function go(step, {scroll = true, focus = false} = {}) {
  at = within(step, 0, run.steps.length - 1);
  const turn = run.steps[at][TURN], phase = run.phases[turn];
  const position = `Turn ${number(turn)} · step ${number(at + 1)} of ${number(run.steps.length)}`;
  byId("position").textContent = byId("slider").ariaValueText = position + (phase === undefined ? "" : ` · ${phase}`);
  byId("slider").value = at;
  byId("turn").value = turn;
  for (const [, id, target] of MOVES) if (id) byId(id).ariaDisabled = target() === at;
  addressBar.replace(addressOfStep(at));
  showMachine();
  showBudgets();
  showMatchCount();
  showCard(currentCard(), {scroll, focus});
}

// The last step that the machine took.
function played() {
  let place = at;
  while (place > 0 && !run.steps[place][ROWS].length) place--;
  return run.steps[place];
}

function showMachine() {
  const rows = run.steps[at][ROWS].map((place) => figure.rows[place]), standing = figure.rows[played()[ROWS].at(-1)];
  for (const lit of document.querySelectorAll("#figure .lit")) lit.classList.remove("lit");
  for (const id of [standing?.node, ...rows.map((each) => each.line)]) byId(id)?.classList.add("lit");
  byId("state").textContent = standing?.state ?? "";
  const none = element("span", "muted", "The machine did not get to this part of the recording.");
  byId("rows").replaceChildren(...(rows.length ? rows.map((each) => element("code", "", each.text)) : [none]));
  const lit = byId(standing?.node)?.getBoundingClientRect(), frame = byId("figure").getBoundingClientRect();
  if (lit) byId("figure").scrollBy(lit.x - frame.x - (frame.width - lit.width) / 2, lit.y - frame.y - (frame.height - lit.height) / 2);
}

function showBudgets() {
  const step = played();
  byId("budgets").replaceChildren(...run.budgets.map((name, kind) => {
    const used = step[USED][kind] ?? 0, limit = run.limits[step[LIMITS]][kind];
    const amount = (value) => name === "Dollars" ? value ? money(value) : "$0" : number(Math.round(value * 100) / 100);
    const about = name === "Tokens" && row.estimated && used ? "≈ " : "";
    const isUnknown = name === "Dollars" && !run.peaks[kind];
    return element("div", `budget ${!limit ? "unlimited" : used >= limit ? "spent" : ""}`,
      element("span", "", name),
      element("b", "", `${isUnknown ? "unknown" : about + amount(used)} / ${limit ? amount(limit) : "∞"}`),
      Object.assign(element("progress"), {max: limit || run.peaks[kind] || 1, value: used, ariaLabel: name}));
  }));
}

function toggleDiagram() {
  byId("show-diagram").ariaPressed = byId("run-view").classList.toggle("with-diagram");
  go(at);
}

// The step of the nearest card in a direction that passes a test, or else the present step.
function seek(direction, wanted) {
  for (let place = currentCard() + direction; run.cards[place]; place += direction) {
    if (wanted(run.cards[place], run.cards[place - 1])) return run.cards[place].step;
  }
  return at;
}

const startsTurn = (card, before) => card.turn !== before?.turn;
const MOVES = [
  ["home", "", () => 0],
  ["end", "", () => run.steps.length - 1],
  ["arrowleft", "back", () => Math.max(at - 1, 0)],
  ["arrowright", "forward", () => Math.min(at + 1, run.steps.length - 1)],
  ["arrowup", "", () => seek(-1, startsTurn)],
  ["arrowdown", "", () => seek(1, startsTurn)],
  ["k", "", () => seek(-1, () => true)],
  ["j", "", () => seek(1, () => true)],
  ["p", "previous-finding", () => seek(-1, (card) => card.finding)],
  ["n", "next-finding", () => seek(1, (card) => card.finding)],
];

for (const [, id, target] of MOVES) byId(id)?.addEventListener("click", () => go(target()));
byId("slider").addEventListener("input", ({target}) => go(Number(target.value)));
byId("turn").addEventListener("change", ({target}) => go(stepOf({turn: target.value})));
byId("show-diagram").addEventListener("click", toggleDiagram);
byId("copy").addEventListener("click", async ({target}) => {
  getSelection().selectAllChildren(byId("command"));
  target.textContent = await navigator.clipboard?.writeText(byId("command").textContent).then(() => "Copied", () => "")
    || "Selected: now copy it";
});

