"use strict";
// The scripts of this folder are joined into one. Recorded text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const within = (value, low, high) => Math.max(Math.min(value, high), low);
const narrow = matchMedia("(max-width: 900px)");

let data;  // the table: see table.py

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function link(fields, ...children) {
  return Object.assign(element("a", "", ...children), {href: addressOf(fields)});
}

function money(dollars) {
  if (!dollars) return "unknown";
  const digits = dollars >= 1 ? 2 : 4;
  const amount = dollars.toLocaleString("en", {minimumFractionDigits: digits, maximumFractionDigits: digits});
  return amount === "0.0000" ? "< $0.0001" : `$${amount}`;
}

async function unpack(id) {
  const text = atob(JSON.parse(byId(id).textContent)), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

function addressOf(fields) {
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

// Changes the address without a new entry in the history. Browsers limit how often a page may,
// so while a key is held down only the last address is written.
const addressBar = {
  recent: 0,
  timer: 0,
  shown: "",  // if the address is another, a link was followed and is yet to be shown
  replace(fields) {
    const write = () => {
      if (location.hash !== this.shown) return;
      history.replaceState(null, "", addressOf(fields));
      this.shown = location.hash;
    };
    clearTimeout(this.timer);
    if (this.recent >= 60) {
      this.timer = setTimeout(write, 400);
    } else {
      this.recent++;
      setTimeout(() => this.recent--, 30_000);
      write();
    }
  },
};

function noticeItems() {
  const count = data.notices.length + data.moreNotices;
  const items = data.notices.map((text) => element("li", "bad", text));
  if (data.moreNotices) items.push(element("li", "bad", `And ${number(data.moreNotices)} more.`));
  if (count <= 3) return items;
  const summary = element("summary", "", `${number(count)} warnings about the input, such as: ${data.notices[0]}`);
  return [element("li", "bad", element("details", "", summary, element("ul", "remarks", ...items)))];
}

function endingBadge(run) {
  return element("span", `badge ${run.tone}`, run.ending + (run.stoppedAt ? ` at turn ${number(run.stoppedAt)}` : ""));
}

