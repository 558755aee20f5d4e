// All that the page knows. Each part of it is drawn from here, and changes it only by `update`.
export const state = {
  store: null, // the server's summary of it
  view: {}, // what the address asks for
  rows: [], // the tiles. A row's label is only ever one that the store has reported.
  rowsVersion: null,
  selection: new Map(), // by path. It alone is what a key or a button labels.
  anchor: null, // the path from which arrows and Shift go on
  stepping: false, // the arrows made the selection, so it moves on after a label
  detail: false,
  saving: 0,
  status: { text: "" },
  problems: [], // each stays until it is dismissed
  connection: "", // what is wrong with it
  // These outlast a reload, for one tab and one store.
  undos: [],
  redos: [],
  keys: [], // for each number key, the names that its class has had
  passed: {}, // for each queue, the paths passed over in each round
};

const KEPT = ["undos", "redos", "keys", "passed"];
const watchers = [];

export function watch(names, draw) {
  watchers.push({ names, draw });
}

export function update(changes) {
  Object.assign(state, changes);
  for (const name of KEPT.filter((one) => one in changes)) {
    try {
      sessionStorage[`${state.store.identity} ${name}`] = JSON.stringify(state[name]);
    } catch {} // full or switched off, which costs only what a reload would have kept
  }
  for (const { names, draw } of watchers) if (names.some((name) => name in changes)) draw();
}

export function kept(identity) {
  return Object.fromEntries(KEPT.map((name) => [name, JSON.parse(sessionStorage[`${identity} ${name}`] ?? "null") ?? state[name]]));
}

export const selected = () => [...state.selection.values()];

export function select(rows, { anchor = rows.at(-1)?.path ?? state.anchor, stepping = false } = {}) {
  const selection = new Map(rows.map((row) => [row.path, row]));
  if (state.problems.some((one) => one.about)) update({ problems: state.problems.filter((one) => !one.about) });
  update({ selection, anchor, stepping, detail: state.detail && rows.length === 1 });
}

export const say = (text, images = []) => update({ status: { text, images } });

// `choices` are functions by their buttons' texts. A question `about` a selection ends with that selection.
export function complain(text, choices = {}, about = undefined) {
  update({ problems: [...state.problems.filter((one) => one.text !== text), { text, choices, about }], status: { text: "" } });
}
