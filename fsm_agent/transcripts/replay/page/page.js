// Shows what the address names, and listens to the keyboard.

let visits = 0;

async function route() {
  clearTimeout(addressBar.timer);
  const {hash} = location, fields = Object.fromEntries(new URLSearchParams(hash.slice(1))), visit = ++visits;
  const isOnly = data.runs.length === 1 && !fields.run;
  const wanted = isOnly ? data.runs[0] : data.runs.find((each) => each.name === fields.run);
  const loaded = wanted && await loadRun(wanted);
  if (visit !== visits) return;
  addressBar.shown = hash;
  const left = !byId("run-view").hidden && row;
  byId("waiting").hidden = true;
  byId("run-view").hidden = !wanted;
  byId("table-view").hidden = Boolean(wanted);
  if (wanted) return showRun(wanted, loaded, fields);
  const isNewList = document.activeElement?.closest("#rules, #pages, #table-remarks, #clear");
  showTable(fields);
  if (left) {
    (byId(`open-${left.block}`) ?? byId("total")).focus({preventScroll: true});
    document.activeElement.scrollIntoView({block: "center"});
  } else if (isNewList) {
    byId("listed").focus({preventScroll: true});
    byId("listed").scrollIntoView();
  }
}

function runKey(key, target) {
  const move = run && MOVES.find(([name]) => name === key);
  if (move) return () => go(move[2](), {focus: true});
  if (key === "u" && data.runs.length > 1) return () => byId("all").click();
  if (key === "d" && run) return toggleDiagram;
  if (key === "enter" && target.matches(".card")) return () => toggleFold(currentCard());
  return undefined;
}

// J and K go from run to run, and so do the arrows once a run has the focus.
function tableKey(key, target) {
  const line = target.closest("#runs tbody tr"), first = byId("runs").tBodies[0].rows[0];
  const isDown = key === "j" || (line && key === "arrowdown"), isUp = key === "k" || (line && key === "arrowup");
  const next = !line ? first : isDown ? line.nextSibling : line.previousSibling;
  return isDown || isUp ? () => next?.querySelector("a").focus() : undefined;
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), {target} = event, inRun = !byId("run-view").hidden;
  const box = inRun ? run && byId("search") : byId("filters").elements.find;
  const startSearch = box && (() => (box.focus(), box.select()));
  let action;
  if (event.altKey || event.ctrlKey || event.metaKey) {
    // The browser's own search would miss what is folded or not drawn. A second press still opens it.
    action = key === "f" && !event.altKey && !event.shiftKey && inRun && target !== box && startSearch;
  } else if (target.matches("input:not([type=range]), select")) {
    action = key === "escape" && (() => inRun ? go(at, {focus: true, scroll: false}) : byId("listed").focus());
  } else if (!(target.matches("#figure, #slider") && key.startsWith("arrow"))) {
    action = key === "/" ? startSearch : (inRun ? runKey : tableKey)(key, target);
  }
  if (action) {
    event.preventDefault();
    action();
  }
});

// The step follows a reader who scrolls away from it, and so the address does too.
let scrolling = 0;
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(() => {
    const inView = run && !byId("run-view").hidden ? cardsInView() : [];
    if (inView.length && !inView.includes(currentCard())) go(run.cards[Math.min(...inView)].step, {scroll: false});
  }, 200);
});

function fail(error) {
  Object.assign(byId("waiting"), {hidden: false, textContent: `This page cannot be shown. It may be damaged, or the browser too old: ${error}`});
  throw error;
}

history.scrollRestoration = "manual";
unpack("data").then((unpacked) => {
  data = unpacked;
  setUpTable();
  addEventListener("hashchange", () => route().catch(fail));
  return route();
}).catch(fail);
