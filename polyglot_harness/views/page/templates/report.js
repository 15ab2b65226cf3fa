"use strict";
const byId = (id) => document.getElementById(id);
const rows = [...byId("grid").tBodies[0].rows];
const columns = [...byId("grid").querySelectorAll("[data-run]")];
const runs = columns.map((column) => column.dataset.run);
const dialog = byId("transcript");
const FILTERS = ["search", "language", "outcome"];
const READER = ["exercise", "run", "beside", "show", "list"];
const REPLIES = ["Reply", "Tool call", "Agent output", "Edit"];
const FOLDED = ["System prompt", "Reasoning", "Tool result"];
const ALONE = "-";
let transcripts; // parsed on first use, so that the page opens at once
let pressedOn;
let followedLink;

// Text only ever enters the page through here, as text.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// The address holds all that a reader can choose, so that it can be copied, reloaded and gone back to.

function address(hash = location.hash) {
  return Object.fromEntries(new URLSearchParams(hash.slice(1)));
}

function blank(names) {
  return Object.fromEntries(names.map((name) => [name, ""]));
}

function go(changes, how = "replaceState", state = history.state) {
  const chosen = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  history[how](state, "", "#" + new URLSearchParams(chosen).toString().replaceAll("%2F", "/"));
  render();
}

function render() {
  const chosen = address();
  for (const name of FILTERS) byId(name).value = chosen[name] ?? "";
  const row = rows.find((row) => row.dataset.exercise === chosen.exercise);
  const lacking = FILTERS.filter((name) => byId(name).value !== (chosen[name] ?? ""));
  for (const name of lacking) byId(name).value = "";
  if (chosen.exercise && !row) lacking.push("exercise");
  if (chosen.run && !runs.includes(chosen.run)) lacking.push("run");
  if (chosen.beside && ![ALONE, ...runs].includes(chosen.beside)) lacking.push("beside");
  const named = lacking.map((name) => `${name === "beside" ? "run" : name} “${chosen[name]}”`);
  byId("lacking").textContent = named.length ? `This page has no ${named.join(" and no ")}, which the link asks for.` : "";
  filterGrid();
  if (row && !lacking.some((name) => READER.includes(name))) showTranscript(row, chosen);
  else dialog.close();
}

// The grid

function hasTag(row, tag) {
  return row.dataset.tags.split("|").includes(tag);
}

function filterGrid() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const language = byId("language").value;
  const outcome = byId("outcome").value;
  for (const row of rows) {
    const { exercise } = row.dataset;
    row.hidden = !(
      words.every((word) => exercise.toLowerCase().includes(word)) &&
      (!language || exercise.startsWith(language + "/")) &&
      (!outcome || hasTag(row, outcome))
    );
  }
  byId("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

// Which two runs to show

const cellOf = (row, column) => row.querySelectorAll("button")[column];
const settingOf = (column) => columns[column].dataset.setting;
const passes = (row, column) => cellOf(row, column).matches(".first, .later");

// A candidate goes beside the baseline, and the baseline beside a candidate, if possible one that ended otherwise.
function partnerOf(row, column) {
  const merit = (other) =>
    4 * !cellOf(row, other).matches(".unscored") +
    2 * ((settingOf(other) === "0") !== (settingOf(column) === "0")) +
    (passes(row, other) !== passes(row, column));
  const others = [...runs.keys()].filter((other) => other !== column && !cellOf(row, other).disabled);
  return others.sort((one, other) => merit(other) - merit(one))[0];
}

// Among a setting's repeats, one that shows what the list is about.
function repeatFor(row, run, list) {
  const repeats = [...runs.keys()].filter((column) => settingOf(column) === settingOf(runs.indexOf(run)));
  const telling = repeats.find((column) => cellOf(row, column).matches(list.startsWith("gained") ? ".first, .later" : ".failed"));
  return runs[telling] ?? run;
}

// Conversations

// Pair two lists of [try, kind, text] by try and kind. What only one has gets a row to itself.
function align(ours, theirs) {
  const alike = (one) => (other) => one?.[0] === other?.[0] && one?.[1] === other?.[1];
  const pairs = [];
  for (let [i, j] = [0, 0]; i < ours.length || j < theirs.length; ) {
    const [one, other] = [ours[i], theirs[j]];
    const theirsFirst =
      !one || other?.[0] < one[0] || (theirs.slice(j).some(alike(one)) && !ours.slice(i).some(alike(other)));
    pairs.push(alike(one)(other) ? [ours[i++], theirs[j++]] : theirsFirst ? [null, theirs[j++]] : [ours[i++], null]);
  }
  return pairs;
}

function linesOf(event) {
  return transcripts.texts[event[2]].trimEnd().split("\n");
}

function diffClass(line, index, lines) {
  if (line.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ")) return "file";
  if (line.startsWith("+++ ") && lines[index - 1]?.startsWith("--- ")) return "file";
  return { "@": "hunk", "+": "added", "-": "removed" }[line[0]] ?? "";
}

// Marks help only while the two texts are mostly alike.
function lineClasses(event, twin) {
  const lines = linesOf(event);
  if (event[1] === "Edit") return lines.map(diffClass);
  const known = new Set(twin && !event[1].match(/tests$/i) ? linesOf(twin) : lines);
  const classes = lines.map((line) => (known.has(line) ? "" : "differs"));
  return classes.filter(Boolean).length > lines.length / 2 ? [] : classes;
}

function runLabel(column) {
  const label = element("span", "run", element("i", "dot"), runs[column]);
  label.style.cssText = columns[column].style.cssText;
  return label;
}

function eventBlock(event, twin, open, label) {
  const classes = lineClasses(event, twin);
  const lines = linesOf(event).map((line, index) => element("span", classes[index] ?? "", line + "\n"));
  const block = element("details", "", element("summary", "", event[1], label), element("pre", "", ...lines));
  Object.assign(block.dataset, { kind: event[1], try: event[0] });
  block.open = open;
  return block;
}

function eventRow(pair, shown, open) {
  if (pair.length > 1 && pair[0]?.[2] === pair[1]?.[2]) {
    const isBrief = linesOf(pair[0]).length < 4;
    return eventBlock(pair[0], null, open > 1 || (open && isBrief), element("span", "same", "the same in both"));
  }
  const blocks = pair.map((event, side) => {
    if (!event) return element("div", "gap");
    const block = eventBlock(event, pair[1 - side], open > 0, pair.length > 1 ? runLabel(shown[side]) : "");
    block.dataset.run = runs[shown[side]];
    return block;
  });
  return element("div", "pair", ...blocks);
}

function tryRow(number, stories, shown) {
  const headings = stories.map(({ tries, events }, side) => {
    const words = tries[number - 1] ?? (events?.some(([of]) => of === number) ? "no verdict" : "not made");
    const heading = element("h3", words.startsWith("passed") ? "passed" : "", `Try ${number}: ${words}`);
    heading.append(shown.length > 1 ? runLabel(shown[side]) : "");
    return heading;
  });
  return Object.assign(element("div", "pair", ...headings), { id: `try-${number}` });
}

function storyRows(stories, shown, only) {
  const isWanted = ([number, kind]) => !only || !number || kind.toLowerCase().endsWith(only.toLowerCase());
  const [ours, theirs] = stories.map(({ events }) => (events ?? []).filter(isWanted));
  const pairs = theirs ? align(ours, theirs) : ours.map((event) => [event]);
  const differs = ([one, other]) => REPLIES.includes((one ?? other)[1]) && one?.[2] !== other?.[2];
  const parting = theirs && !only && stories.every(({ events }) => events?.at(-1)[0]) ? pairs.findIndex(differs) : -1;
  const made = [];
  let lastTry = 0;
  for (const [index, pair] of pairs.entries()) {
    const [number, kind] = pair[0] ?? pair[1];
    while (lastTry < number) made.push(tryRow(++lastTry, stories, shown));
    if (index === parting) made.push(element("p", "parting", "The replies part here"));
    const isFolded = FOLDED.includes(kind) || index < parting || (theirs && kind === "Message");
    made.push(eventRow(pair, shown, only ? 2 : isFolded ? 0 : 1));
  }
  // Where the events are not sorted into tries, the outcomes come first.
  const tries = lastTry ? 0 : Math.max(...stories.map((story) => story.tries.length));
  return [...Array.from({ length: tries }, (_, index) => tryRow(index + 1, stories, shown)), ...made];
}

function showTranscript(row, { exercise, run = runs.at(-1), beside, show = "", list }) {
  transcripts ??= JSON.parse(byId("transcripts").textContent);
  const column = runs.indexOf(run);
  const partner = beside ? runs.indexOf(beside) : partnerOf(row, column);
  const shown = [...runs.keys()].filter((each) => each === column || each === partner);
  const stories = shown.map((each) => transcripts.stories[exercise][each]);
  const facts = stories.map((story, side) => element("p", "muted", runLabel(shown[side]), ` · ${story.facts}`));
  const cut = shown
    .filter((_, side) => !stories[side].events)
    .map((each) => `This conversation is left out to keep the page small. --show ${runs[each]} -k ${exercise} prints it.`);
  byId("transcript-title").textContent = exercise;
  byId("transcript-facts").replaceChildren(...facts);
  byId("events").replaceChildren(...storyRows(stories, shown, show), ...cut.map((text) => element("p", "caveat", text)));
  byId("beside").value = shown.length > 1 ? runs[partner] : ALONE;
  for (const option of byId("beside").options) option.disabled = option.value === run;
  for (const radio of dialog.querySelectorAll("input")) radio.checked = radio.value === show;
  const listed = listedRows(list);
  const place = listed.includes(row) ? `${listed.indexOf(row) + 1} of ${listed.length}` : "";
  const title = [...byId("outcome").options].find((option) => option.value === list)?.text;
  byId("place").textContent = [title, place].filter(Boolean).join(": ");
  dialog.classList.toggle("two", shown.length > 1);
  if (!dialog.open) dialog.showModal();
  startReading(exercise, run, list, show);
}

// At the example of the cause that led here, or else where the replies part.
function startReading(exercise, run, list, show) {
  const cause = [...document.querySelectorAll("[data-cause]")].find((each) => each.dataset.cause === list);
  const example = cause?.dataset.exercise === exercise && cause.dataset.run === run ? cause.dataset : null;
  const plain = (text) => text.replace(/\s+/g, " ").trim();
  const excerpt = (example && cause.querySelector("code")?.textContent) ?? "";
  const blocks = [...byId("events").querySelectorAll("details:not([data-kind=Message], [data-kind='System prompt'])")];
  const own = blocks.filter(({ dataset }) => dataset.try === example?.try && (dataset.run ?? run) === run);
  // An excerpt is on one line, although it may have been taken from several.
  const opensExcerpt = (text) => text.includes(excerpt.slice(0, 40)) || (text.length > 3 && excerpt.startsWith(text));
  const lines = excerpt ? own.flatMap((block) => [...block.lastChild.children]) : [];
  const line = lines.find((each) => opensExcerpt(plain(each.textContent)));
  if (line) {
    line.classList.add("example");
    line.closest("details").open = true;
  }
  const start = line || (example && byId(`try-${example.try}`)) || byId("events").querySelector(".parting");
  const reader = byId("reader");
  reader.scrollTop = 0;
  if (!start || (show && !line)) return;
  const top = start.getBoundingClientRect().top - reader.getBoundingClientRect().top;
  // What is already well within view stays where it is, with the lines above it.
  if (top > reader.clientHeight / 2) reader.scrollTop = top - (line ? reader.clientHeight / 3 : 12);
}

function listedRows(list) {
  return rows.filter((row) => (list ? hasTag(row, list) : !row.hidden));
}

function step(by) {
  const { exercise, run = runs.at(-1), list } = address();
  const listed = listedRows(list);
  const row = listed.at((listed.findIndex((row) => row.dataset.exercise === exercise) + by) % listed.length);
  if (row) go({ exercise: row.dataset.exercise, run: list ? repeatFor(row, run, list) : run });
}

// Opening adds one entry to the history and closing takes it back, so that Back never opens a closed transcript.

function openTranscript(chosen) {
  go({ ...blank(READER), ...chosen }, "pushState", { opened: true });
}

function leaveTranscript() {
  if (dialog.open || !address().exercise) return;
  if (history.state?.opened) history.back();
  else go(blank(READER));
}

function followLink(event) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const link = event.currentTarget;
  const chosen = address(link.hash);
  if (chosen.exercise) {
    const row = rows.find((row) => row.dataset.exercise === chosen.exercise);
    return openTranscript(link.closest(".chips") ? { ...chosen, run: repeatFor(row, chosen.run, chosen.list) } : chosen);
  }
  followedLink = link;
  go({ ...blank([...FILTERS, ...READER]), ...chosen }, "pushState", { filtered: true });
  byId("exercises").focus({ preventScroll: true });
  byId("exercises").scrollIntoView();
}

byId("exercises").addEventListener("input", ({ target }) => go({ ...blank(READER), [target.id]: target.value }));
byId("grid").addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  openTranscript({ exercise: target.closest("tr").dataset.exercise, run: runs[target.closest("td").cellIndex - 1] });
});
byId("close").addEventListener("click", () => dialog.close());
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
dialog.addEventListener("close", leaveTranscript);
dialog.addEventListener("change", ({ target }) => go({ [target.name]: target.value }));
// A selection that is dragged past the edge also ends in a click on the backdrop.
dialog.addEventListener("pointerdown", ({ target }) => (pressedOn = target));
dialog.addEventListener("click", ({ target }) => target === dialog && pressedOn === dialog && dialog.close());
for (const link of document.querySelectorAll(".verdict a")) link.addEventListener("click", followLink);
addEventListener("popstate", () => {
  render();
  if (byId("lacking").textContent) byId("exercises").scrollIntoView();
  if (history.state) return;
  followedLink?.focus({ preventScroll: true });
  followedLink = null;
});
render();
const isReloaded = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
if (location.hash.length > 1 && !address().list && !isReloaded) byId("exercises").scrollIntoView();

// Start the leaderboard at the first of the page's own runs.
const ours = document.querySelector("#leaderboard .ours");
if (ours) ours.closest(".scroll").scrollTop = ours.offsetTop - 160;
