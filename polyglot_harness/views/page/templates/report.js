"use strict";
const byId = (id) => document.getElementById(id);
const rows = [...byId("grid").tBodies[0].rows];
const dialog = byId("transcript");
const FOLDED = ["System prompt", "Reasoning", "Tool result"];
const FILTERS = ["search", "language", "outcome"];
let transcripts; // parsed on first use, so that the page opens at once
let pressedOn;

// The address holds all that a reader can choose, so that it can be copied, reloaded and gone back to.
function address() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function go(changes, how = "pushState") {
  const chosen = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  history[how](null, "", "#" + new URLSearchParams(chosen).toString().replaceAll("%2F", "/"));
  render();
}

function render() {
  const chosen = address();
  for (const name of FILTERS) byId(name).value = chosen[name] ?? "";
  filterGrid();
  showTranscript(chosen);
}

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

function eventBlocks({ tries, events }, only) {
  const heading = (number) => element("h3", "", `Try ${number}: ${tries[number - 1] ?? "no verdict"}`);
  const blocks = [];
  let lastTry = 0;
  for (const [tryNumber, kind, text] of events ?? []) {
    while (lastTry < tryNumber) blocks.push(heading(++lastTry));
    if (!only || kind === only || !tryNumber) blocks.push(eventBlock(kind, transcripts.texts[text]));
  }
  // Where the events are not sorted into tries, the outcomes come first.
  return lastTry ? blocks : [...tries.map((_, index) => heading(index + 1)), ...blocks];
}

function loaded() {
  return (transcripts ??= JSON.parse(byId("transcripts").textContent));
}

function showTranscript({ exercise, run, show = "" }) {
  const row = rows.find((row) => row.dataset.exercise === exercise);
  const cell = row?.querySelectorAll("button")[loaded().runs.indexOf(run)];
  if (!cell || cell.disabled) return dialog.close();
  const transcript = transcripts.cells[cell.value];
  const blocks = eventBlocks(transcript, show);
  if (!transcript.events) {
    const command = `--show ${run} -k ${exercise}`;
    blocks.push(element("p", "caveat", `This conversation is left out to keep the page small. ${command} prints it.`));
  }
  byId("transcript-title").textContent = exercise;
  byId("transcript-facts").textContent = `${run} · ${transcript.facts}`;
  byId("events").replaceChildren(...blocks);
  for (const radio of dialog.querySelectorAll("input")) radio.checked = radio.value === show;
  if (!dialog.open) dialog.showModal();
  byId("reader").scrollTop = 0;
}

function openTranscript(button) {
  const run = loaded().runs[button.closest("td").cellIndex - 1];
  go({ exercise: button.closest("tr").dataset.exercise, run });
}

byId("exercises").addEventListener("input", ({ target }) => go({ [target.id]: target.value }, "replaceState"));
byId("grid").addEventListener("click", ({ target }) => target.matches("button") && openTranscript(target));
byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => !dialog.open && address().exercise && go({ exercise: "", run: "", show: "" }));
dialog.addEventListener("change", ({ target }) => go({ show: target.value }, "replaceState"));
// A selection that is dragged past the edge also ends in a click on the backdrop.
dialog.addEventListener("pointerdown", ({ target }) => (pressedOn = target));
dialog.addEventListener("click", ({ target }) => target === dialog && pressedOn === dialog && dialog.close());
for (const link of document.querySelectorAll(".verdict a")) {
  link.addEventListener("click", () => byId("exercises").scrollIntoView());
}
addEventListener("popstate", render);
render();
if (location.hash.length > 1) byId("exercises").scrollIntoView();

// Start the leaderboard at the first of the page's own runs.
const ours = document.querySelector("#leaderboard .ours");
if (ours) ours.closest(".scroll").scrollTop = ours.offsetTop - 160;
