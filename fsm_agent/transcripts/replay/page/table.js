// The table of all runs. Its filters, order and page are the fields of the address.

const PAGE = 100;
const LINKED_BREACHES = 20;  // of one rule in one row; the run itself has them all
const RUNGS = {nudge: "nudge", reprompt: "re-prompt", stop: "stop"};
const TONES = ["good", "warn", "bad"];

const topRung = (run) => Object.keys(RUNGS).findLastIndex((rung) => run.rungs[rung]);

// Each column's heading, and what it is sorted by. Null is unknown, and comes last either way.
const COLUMNS = {
  run: ["Run", (run) => [run.id]],
  ending: ["Ending", (run) => [TONES.indexOf(run.tone), run.ending]],
  turns: ["Turns", (run) => [run.turns]],
  tokens: ["Tokens", (run) => [run.tokens]],
  money: ["Money", (run) => run.dollars && [run.dollars]],
  rungs: ["Rungs", (run) => [topRung(run), Object.values(run.rungs).reduce((a, b) => a + b, 0)]],
  rules: ["Rules broken", (run, {rule}) => [breachesOf(run, rule).length]],
};
const FIGURES = {turns: (run) => run.turns, tokens: (run) => run.tokens, money: (run) => run.dollars};
const ONLY = {
  incomplete: ["incomplete findings", (run) => run.warning],
  failed: ["labelled failed", (run) => run.success === false],
  succeeded: ["labelled succeeded", (run) => run.success],
  absent: ["messages not in this page", (run) => !run.held],
};
const FILTERS = {
  find: (run, text) => `${run.id}\n${run.file}`.toLowerCase().includes(text.trim().toLowerCase()),
  ending: (run, ending) => run.ending === ending,
  rung: (run, rung) => rung === "none" ? topRung(run) < 0 : rung === "any" ? topRung(run) >= 0
    : Object.hasOwn(RUNGS, rung) && run.rungs[rung],
  rule: (run, rule) => (rule === "none") === !breachesOf(run, rule).length,
  only: (run, kind) => Object.hasOwn(ONLY, kind) && ONLY[kind][1](run),
};
for (const [name, value] of Object.entries(FIGURES)) {
  FILTERS[`min${name}`] = (run, least) => value(run) !== null && value(run) >= Number(least);
  FILTERS[`max${name}`] = (run, most) => value(run) !== null && value(run) <= Number(most);
}

let view = {};  // the fields that the table was last shown with

// A breach is [rule, turn, tool, refused].
function breachesOf(run, rule) {
  return rule?.includes(":") ? run.breaches.filter(([key]) => key === rule) : run.breaches;
}

function breachLink(run, [rule, turn, tool, refused]) {
  return link({run: run.name, turn, rule}, `turn ${number(turn)}: ${tool}${refused ? " (refused)" : ""}`);
}

function setUpTable() {
  const {runs, rules} = data, form = byId("filters");
  const fill = (name, first, choices) => form.elements[name].append(
    new Option(first, ""),
    ...choices.map(([value, text]) => {
      const count = runs.filter((run) => FILTERS[name](run, value)).length;
      return count || name !== "only" ? new Option(`${text} (${number(count)})`, value) : "";
    }),
  );
  const either = [["any", "at least one"], ["none", "none"]];
  fill("ending", "all", [...new Set(runs.map((run) => run.ending))].map((ending) => [ending, ending]));
  fill("rung", "all", [...either, ...Object.entries(RUNGS)]);
  fill("rule", "all", either);
  fill("only", "all", Object.entries(ONLY).map(([kind, [text]]) => [kind, text]));
  form.elements.sort.append(new Option("worst first", ""));
  for (const [key, [heading]] of Object.entries(COLUMNS)) {
    form.elements.sort.append(new Option(`${heading} ↓`, `-${key}`), new Option(`${heading} ↑`, key));
    const cell = element("th", key in FIGURES ? "figure" : "", link({}, heading));
    byId("runs").tHead.rows[0].append(Object.assign(cell, {scope: "col", id: `by-${key}`}));
  }
  for (const rule of Object.values(rules)) Object.assign(rule, {breaches: 0, refused: 0, runs: new Set()});
  for (const run of runs) {
    for (const [key, , , refused] of run.breaches) {
      rules[key].breaches++;
      rules[key].refused += refused;
      rules[key].runs.add(run);
    }
  }
  data.hasFiles = runs.some((run) => run.file !== runs[0].file);
  setUpRules();
  byId("total").textContent = counted(runs.length, "run");
  byId("more-filters").open = byId("rules-box").open = !narrow.matches;
  narrow.addEventListener("change", () => byId("more-filters").open ||= !narrow.matches);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", (event) => {
    const fields = Object.fromEntries(new FormData(form));
    // A choice is a place to come back to. Each letter that is typed is not.
    if (event.target.matches("select")) return void (location.hash = addressOf(fields));
    addressBar.replace(fields);
    listRuns(fields);
  });
}

function setUpRules() {
  const rules = Object.entries(data.rules).sort(([, a], [, b]) => b.breaches - a.breaches);
  const broken = rules.filter(([, rule]) => rule.breaches).length;
  byId("rules-box").hidden = !rules.length;
  byId("rules-box").firstElementChild.textContent = `${number(broken)} of ${counted(rules.length, "rule")} broken`;
  for (const [key, rule] of rules) {
    const leading = (text) => rule.breaches ? link({rule: key}, text) : text;
    const name = element("td", "", leading(rule.name), element("small", "", rule.meaning));
    const figures = [leading(number(rule.breaches)), number(rule.refused), number(rule.runs.size)];
    name.title = rule.meaning;
    byId("rules").tBodies[0].append(element("tr", "", name, ...figures.map((x) => element("td", "figure", x))));
    byId("filters").elements.rule.append(new Option(`${rule.name} (${number(rule.runs.size)})`, key));
  }
}

function showTable(fields) {
  const {runs} = data, held = runs.filter((run) => run.held).length;
  const doubted = runs.filter((run) => run.warning).length, remarks = noticeItems();
  if (fields.run) remarks.unshift(element("li", "bad", `This page has no run named ${fields.run}.`));
  if (doubted) {
    const which = link({only: "incomplete"}, counted(doubted, "run"));
    remarks.push(element("li", "bad", "The findings on ", which, " are incomplete."));
  }
  if (held < runs.length) {
    remarks.push(element("li", "warn",
      `Every run is listed and counted, but only the messages of the worst ${number(held)} fit in this page. `,
      "Open any other run for the command that shows it."));
  }
  byId("table-remarks").replaceChildren(...remarks);
  for (const input of byId("filters").querySelectorAll("[name]")) input.value = fields[input.name] ?? "";
  document.title = `Replay of ${counted(runs.length, "run")}`;
  listRuns({...fields, run: ""});
}

function sorted(runs, fields) {
  const column = fields.sort?.replace(/^-/, ""), sign = fields.sort?.startsWith("-") ? -1 : 1;
  if (!Object.hasOwn(COLUMNS, column)) return runs;
  const text = new Intl.Collator("en", {numeric: true});
  const compare = (a, b) => typeof a === "string" ? text.compare(a, b) : a - b;
  return runs
    .map((run) => [COLUMNS[column][1](run, fields), run])
    .sort(([a], [b]) => a && b ? sign * (a.map((x, at) => compare(x, b[at])).find(Boolean) ?? 0) : !a - !b)
    .map(([, run]) => run);
}

function listRuns(fields) {
  view = fields;
  const filters = Object.entries(FILTERS).filter(([name]) => fields[name]);
  const runs = sorted(data.runs.filter((run) => filters.every(([name, test]) => test(run, fields[name]))), fields);
  const pages = Math.ceil(runs.length / PAGE), page = within(parseInt(fields.page) || 1, 1, pages);
  byId("runs").tBodies[0].replaceChildren(...runs.slice((page - 1) * PAGE, page * PAGE).map(rowOf));
  for (const key of Object.keys(COLUMNS)) {
    const [first, second] = key === "run" ? [key, `-${key}`] : [`-${key}`, key], cell = byId(`by-${key}`);
    cell.ariaSort = fields.sort === key ? "ascending" : fields.sort === `-${key}` ? "descending" : null;
    const sort = fields.sort === first ? second : fields.sort === second ? "" : first;
    cell.firstChild.href = addressOf({...fields, sort, page: ""});
  }
  const rule = Object.hasOwn(data.rules, fields.rule) && data.rules[fields.rule];
  const breaches = rule && runs.reduce((sum, run) => sum + breachesOf(run, fields.rule).length, 0);
  const priced = fields.minmoney || fields.maxmoney;
  byId("count").textContent = (filters.length ? `${number(runs.length)} of ` : "") + counted(data.runs.length, "run")
    + (rule ? `, with ${counted(breaches, "breach", "breaches")} of “${rule.name}”` : "")
    + (fields.sort ? "." : ", worst first.") + (priced ? " Runs of unknown cost are left out." : "");
  byId("clear").hidden = !filters.length;
  byId("clear").href = addressOf({sort: fields.sort});
  const turn = (to, text) => to >= 1 && to <= pages && to !== page ? link({...fields, page: to}, text) : "";
  byId("pages").hidden = pages < 2;
  byId("pages").replaceChildren(turn(1, "First"), turn(page - 1, "← Previous"),
    element("span", "", `Page ${number(page)} of ${number(pages)}`), turn(page + 1, "Next →"), turn(pages, "Last"));
}

function rowOf(run) {
  const small = (tone, text) => text ? element("small", tone, text) : "";
  const label = run.success === null ? "" : `labelled ${run.success ? "succeeded" : "failed"}`;
  const rungs = Object.entries(RUNGS).filter(([rung]) => run.rungs[rung]);
  const cells = {
    run: [
      Object.assign(link({run: run.name}, run.id), {id: `open-${run.block}`, title: run.file}),
      small("", data.hasFiles && !run.id.startsWith(run.file) && run.file),
      small("bad", run.warning && `Findings incomplete: ${run.warning}`),
      small("", !run.held && "messages not in this page"),
    ],
    ending: [endingBadge(run), small("bad cause", run.cause), small("", label)],
    turns: [number(run.turns)],
    tokens: [`${run.estimated ? "≈ " : ""}${number(run.tokens)}`],
    money: [element("span", run.dollars ? "" : "muted", money(run.dollars))],
    rungs: [rungs.map(([rung, noun]) => counted(run.rungs[rung], noun).replace(" ", "\u00a0")).join(", ")],
    rules: brokenRules(run),
  };
  return element("tr", "", ...Object.entries(cells).map(([key, children]) => {
    const cell = element("td", `${key} ${key in FIGURES ? "figure" : ""}`, ...children);
    cell.dataset.label = COLUMNS[key][0];
    return cell;
  }));
}

// Under the filter for one rule, each of its breaches. Otherwise each rule, from its first breach.
function brokenRules(run) {
  const breaches = breachesOf(run, view.rule), line = (...children) => element("div", "", ...children);
  if (view.rule?.includes(":")) {
    const lines = breaches.slice(0, LINKED_BREACHES).map((breach) => line(breachLink(run, breach)));
    const [rule, turn] = breaches[LINKED_BREACHES] ?? [], more = `and ${number(breaches.length - lines.length)} more`;
    return rule ? [...lines, line(link({run: run.name, turn, rule}, more))] : lines;
  }
  return [...new Set(breaches.map(([rule]) => rule))].map((rule) => {
    const own = breachesOf(run, rule), name = link({run: run.name, turn: own[0][1], rule}, data.rules[rule].name);
    const refused = own.every((breach) => breach[3]) ? " (refused)" : "";
    return line(name, own.length > 1 ? `\u00a0×\u00a0${number(own.length)}` : "", refused);
  });
}

