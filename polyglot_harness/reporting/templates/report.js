"use strict";
const byId = (id) => document.getElementById(id);
const rows = [...byId("grid").tBodies[0].rows];
const dialog = byId("transcript");
const FOLDED = ["System prompt", "Reasoning"];
let transcripts; // parsed on first use, so that the page opens at once
let current;

// Text only ever enters the page through here, as text.
function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function filterGrid() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const language = byId("language").value;
  const outcome = byId("outcome").value;
  for (const row of rows) {
    const { exercise, tags } = row.dataset;
    row.hidden = !(
      words.every((word) => exercise.toLowerCase().includes(word)) &&
      (!language || exercise.startsWith(language + "/")) &&
      (!outcome || tags.split("|").includes(outcome))
    );
  }
  byId("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

function diffLine(line) {
  const kind = /^(@@|\+\+\+ |--- )/.test(line) ? "hunk" : { "+": "added", "-": "removed" }[line[0]];
  return element("span", kind ?? "", line + "\n");
}

function eventBlock(kind, text) {
  const body = element("pre", "");
  body.append(...(kind === "Edit" ? text.trimEnd().split("\n").map(diffLine) : [text.trimEnd()]));
  const block = element("details", "");
  block.dataset.kind = kind;
  block.open = !FOLDED.includes(kind);
  block.append(element("summary", "", kind), body);
  return block;
}

function showEvents() {
  const only = dialog.querySelector("input:checked").value;
  const blocks = [];
  let lastTry = 0;
  for (const [tryNumber, kind, text] of current.events) {
    if (only && kind !== only) continue;
    if (tryNumber > lastTry) {
      blocks.push(element("h3", "", `Try ${tryNumber}: ${current.tries[tryNumber - 1] ?? "no verdict"}`));
      lastTry = tryNumber;
    }
    blocks.push(eventBlock(kind, transcripts.texts[text]));
  }
  byId("events").replaceChildren(...(blocks.length ? blocks : [element("p", "muted", "None was recorded.")]));
  byId("events").scrollTop = 0;
}

function openTranscript(button) {
  transcripts ??= JSON.parse(byId("transcripts").textContent);
  current = transcripts.cells[button.value];
  const run = byId("grid").rows[0].cells[button.closest("td").cellIndex].textContent;
  byId("transcript-title").textContent = button.closest("tr").dataset.exercise;
  byId("transcript-facts").textContent = `${run} · ${current.facts}`;
  dialog.showModal();
  showEvents();
}

byId("exercises").addEventListener("input", filterGrid);
byId("grid").addEventListener("click", ({ target }) => target.matches("button") && openTranscript(target));
dialog.addEventListener("change", showEvents);
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
filterGrid();

// Start the leaderboard at the first of the page's own runs.
const ours = document.querySelector("#leaderboard .ours");
if (ours) ours.closest(".scroll").scrollTop = ours.offsetTop - 160;
