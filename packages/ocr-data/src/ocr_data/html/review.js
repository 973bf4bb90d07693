// Each decision, and each text that is still being typed, goes to the browser's storage at once.
const cards = [...document.querySelectorAll("article")];
const rows = cards.map((card) => JSON.parse(card.dataset.row));
const saveButton = document.getElementById("save");
const prefix = `ocr-review:${saveButton.dataset.view}:`;
const WORDS = { keep: "Kept", correct: "Corrected", drop: "Dropped" };
const notes = new Map(); // by record: { line, draft }
let current = 0;
let isPaused = false; // after an edit that could not begin, so that what is typed next decides nothing

function say(text) {
  Object.assign(document.getElementById("notice"), { textContent: text, hidden: !text });
}

function withStorage(action) {
  try {
    action();
  } catch {
    document.getElementById("trouble").hidden = false;
  }
}

function load() {
  withStorage(() => {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix));
    keys.forEach((key) => notes.set(key.slice(prefix.length), JSON.parse(localStorage.getItem(key))));
  });
  cards.forEach((_, at) => draw(at));
  count();
}

function noteOf(at) {
  const { record_id, label_before } = rows[at].line;
  const note = notes.get(record_id) ?? {};
  return note.line && note.line.label_before !== label_before ? {} : note;
}

function write(at, note) {
  notes.set(rows[at].line.record_id, note);
  withStorage(() => localStorage.setItem(prefix + rows[at].line.record_id, JSON.stringify(note)));
  draw(at);
  count();
}

function draw(at) {
  const { line, draft } = noteOf(at);
  const editor = cards[at].querySelector("textarea");
  cards[at].dataset.decision = line?.decision ?? "";
  cards[at].querySelector("output").value = draft === undefined ? (WORDS[line?.decision] ?? "") : "Not accepted yet";
  if (editor) {
    const text = draft ?? line?.label;
    editor.hidden = text === undefined;
    if (editor.value !== (text ?? "")) editor.value = text ?? "";
  }
}

function count() {
  const decided = cards.filter((_, at) => noteOf(at).line).length;
  const drafts = cards.filter((_, at) => noteOf(at).draft !== undefined).length;
  const waiting = drafts ? `, ${drafts} edited but not accepted` : "";
  document.getElementById("progress").textContent = `${decided} of ${cards.length} decided${waiting}`;
}

function goTo(at, { scroll = true } = {}) {
  cards[current].classList.remove("current");
  current = Math.min(Math.max(at, 0), cards.length - 1);
  cards[current].classList.add("current");
  if (scroll) cards[current].scrollIntoView({ block: "start" });
}

function decide(decision, label) {
  document.activeElement.blur();
  write(current, { line: { ...rows[current].line, decision, label } });
  goTo(current + 1);
}

function edit(text) {
  const editor = cards[current].querySelector("textarea");
  if (!editor) {
    isPaused = true;
    say("This label can only be kept or dropped. Press Esc to go on.");
  } else if (text !== undefined) {
    write(current, { ...noteOf(current), draft: text });
    editor.focus();
  }
}

function accept(editor) {
  if (!editor.value.trim()) return; // an empty label is no correction; `d` drops the row
  if (editor.value === rows[current].line.label_before) decide("keep");
  else decide("correct", editor.value);
}

function save() {
  const open = cards.findIndex((_, at) => noteOf(at).draft !== undefined);
  if (open >= 0) say(`The edit of row ${open + 1} is not accepted, so it is not in the saved file.`);
  const lines = [...notes.keys()].sort().map((key) => notes.get(key).line);
  const text = lines.filter(Boolean).map((line) => `${JSON.stringify(line)}\n`);
  const href = URL.createObjectURL(new Blob(text, { type: "application/jsonl" }));
  Object.assign(document.createElement("a"), { href, download: saveButton.dataset.file }).click();
}

function actionFor({ key, shiftKey, target }) {
  if (target.tagName === "TEXTAREA") {
    const discard = () => (target.blur(), write(current, { line: noteOf(current).line }));
    return key === "Escape" ? discard : key === "Enter" && !shiftKey && (() => accept(target));
  }
  if (isPaused) return key === "Escape" && (() => (isPaused = false));
  const { draft, line } = noteOf(current);
  if (draft !== undefined && /^[1-9ydu]$/i.test(key)) {
    return () => say("This row has an unfinished edit. Press e, and then Enter to accept it or Esc to discard it.");
  }
  if (/^[1-9]$/.test(key)) return () => edit(rows[current].answers[key - 1]);
  return {
    y: () => decide("keep"),
    d: () => decide("drop"),
    e: () => edit(draft ?? line?.label ?? rows[current].line.label_before),
    u: () => write(current, {}),
    j: () => goTo(current + 1),
    k: () => goTo(current - 1),
    s: save,
  }[key.toLowerCase()];
}

saveButton.addEventListener("click", save);
addEventListener("storage", load); // another tab of the same review
load();
if (cards.length) {
  cards.forEach((card, at) => {
    card.addEventListener("pointerdown", () => goTo(at, { scroll: false }));
    card.addEventListener("focusin", () => goTo(at, { scroll: false }));
    card.addEventListener("input", ({ target }) => write(at, { ...noteOf(at), draft: target.value }));
  });
  addEventListener("keydown", (event) => {
    const action = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing) && actionFor(event);
    if (action) {
      event.preventDefault();
      say("");
      action();
    }
  });
  goTo(Math.max(0, cards.findIndex((_, at) => !noteOf(at).line)));
}
