// Every write: labels, verdicts and classes, with undo and redo.
import { counted, fileName, labelText, number } from "./common.js";
import { api, follow, inTurn, takeRows } from "./server.js";
import { complain, say, select, selected, state, update } from "./state.js";

const MOST_STEPS = 100, MOST_NAMED = 3;
const ownWrites = []; // for each, which paths it may have relabelled
let undoneSelection;

const few = (texts) => texts.slice(0, MOST_NAMED).join(", ") + (texts.length > MOST_NAMED ? `, and ${number(texts.length - MOST_NAMED)} more` : "");

async function write(work) {
  update({ saving: state.saving + 1 });
  try {
    return await inTurn(work);
  } finally {
    update({ saving: state.saving - 1 });
    follow();
  }
}

async function send(step) {
  const asked = state.rows;
  const answer = await api("edit", {}, { step, showing: asked.map((row) => row.path) });
  const paths = new Set([...Object.keys(step.labels ?? {}), ...answer.undone.images.map((image) => image.path)]);
  ownWrites.push((path) => step.rename || paths.has(path));
  Object.assign(state.store.verdicts, step.verdicts);
  takeRows(asked, answer);
  return answer;
}

// `makeStep` runs once the earlier writes are done, so that it sees their labels. Says if it was saved.
export function edit(title, makeStep) {
  return write(async () => {
    const step = makeStep();
    try {
      const { inverse } = await send(step);
      if (Object.keys(inverse).length) update({ undos: [...state.undos, { title, step: inverse }].slice(-MOST_STEPS), redos: [] });
      say(`Saved ${title}`);
      return true;
    } catch (error) {
      const files = few(Object.keys(step.labels ?? {}));
      if (error.found) refuse(error.found);
      else complain(`Not saved: ${title}${files && ` (${files})`}. ${error.message}`, error.status ? {} : { "Try again": () => edit(title, () => step) });
      return false;
    }
  });
}

function refuse(found) {
  for (const row of [...state.rows, ...selected()]) row.label = Object.hasOwn(found, row.path) ? found[row.path] : row.label;
  update({ rows: state.rows });
  const listed = Object.entries(found).map(([path, label]) => `${fileName(path)} now has ${labelText(label && `“${label}”`)}`);
  complain(`Not saved, as labels were changed elsewhere: ${few(listed)}.`);
}

// The selection moves on at once, so that quick keys each get an image. It comes back if the save fails.
async function editSelection(rows, title, stepFor) {
  const before = { selection: state.selection, anchor: state.anchor, stepping: state.stepping };
  const goesOn = state.selection.size === 1 && (state.stepping || state.detail);
  const next = goesOn && state.rows[state.rows.indexOf(rows[0]) + 1];
  select(next ? [next] : [], { stepping: Boolean(next) });
  const after = state.selection;
  const isSaved = await edit(title, stepFor);
  if (!isSaved && state.selection === after) update(before);
  return isSaved;
}

const byPath = (rows, valueOf) => Object.fromEntries(rows.map((row) => [row.path, valueOf(row)]));

// "" unlabels, and null goes back to the folder's or the file's label.
export function give(label) {
  const rows = selected();
  if (!rows.length) return say("Select images first");
  const what = label ? `“${label}”` : label === null ? "a reset" : "no label";
  // What the user saw, unless this tab's own earlier writes have changed it since.
  const [seen, since] = [byPath(rows, (row) => row.label), ownWrites.length];
  const expected = (row) => (ownWrites.slice(since).some((touches) => touches(row.path)) ? row.label : seen[row.path]);
  return editSelection(rows, `${what} for ${counted(rows.length, "image")}`, () => ({ labels: byPath(rows, () => label), expect: byPath(rows, expected) }));
}

export const isGuess = (row) => Boolean(row.predicted) && !row.label;

export function acceptGuesses() {
  const rows = selected().filter(isGuess);
  if (!rows.length) return say("Select guesses first");
  return editSelection(rows, counted(rows.length, "accepted label"), () => ({ labels: byPath(rows, (row) => row.predicted), expect: byPath(rows, () => "") }));
}

// The label that accepting a finding gives, if any. No file is ever touched.
export const remedy = (row) => ({ wrong_label: row.likely, outlier: row.judged ? "" : undefined })[row.issue];

export const isOpenFinding = (row) => Boolean(row.key) && !state.store.verdicts[row.key];

export function judge(verdict) {
  const rows = selected().filter(isOpenFinding);
  if (!rows.length) return say(state.selection.size ? "These have a verdict. Undo takes it back." : "Select findings first");
  const mended = verdict === "accepted" ? rows.filter((row) => remedy(row) !== undefined && row.label === row.judged) : [];
  return editSelection(rows, counted(rows.length, `${verdict} finding`), () => ({
    verdicts: Object.fromEntries(rows.map((row) => [row.key, verdict])),
    labels: byPath(mended, remedy),
    expect: byPath(mended, (row) => row.judged),
  }));
}

export const undo = () => takeBack("undos", "redos", "undo", "Undid");
export const redo = () => takeBack("redos", "undos", "redo", "Redid");

function takeBack(from, to, verb, done) {
  const before = state.selection;
  return write(async () => {
    const last = state[from].at(-1);
    if (!last) return say(`Nothing to ${verb}`);
    const drop = () => update({ [from]: state[from].filter((one) => one !== last) });
    try {
      const { inverse, undone } = await send(last.step);
      drop();
      update({ [to]: [...state[to], { title: last.title, step: inverse }] });
      say(`${done} ${last.title}`, undone.images);
      const paths = new Set(undone.images.map((image) => image.path));
      const rows = state.rows.filter((row) => paths.has(row.path) || Object.hasOwn(inverse.verdicts ?? {}, row.key));
      // So that the next key means the images that were just undone.
      if (state.selection === before || state.selection === undoneSelection) {
        select(rows, { stepping: state.stepping && rows.length === 1 });
        undoneSelection = state.selection;
      }
    } catch (error) {
      complain(`Could not ${verb} ${last.title}. ${error.message}`, error.status === 400 ? { "Skip this step": drop } : {});
    }
  });
}

addEventListener("beforeunload", (event) => state.saving && event.preventDefault());
