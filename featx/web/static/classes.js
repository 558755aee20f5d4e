// The classes: their number keys, their names, and renaming or merging them.
import { ask, counted } from "./common.js";
import { edit } from "./edits.js";
import { say, state, update, watch } from "./state.js";

const MOST_KEYS = 9;

export const classNames = () => state.store.labels.map((row) => row.label);
export const otherCase = (name, names = classNames()) =>
  (names.includes(name) ? undefined : names.find((one) => one.toLowerCase() === name.toLowerCase()));

// A key whose class is gone stays empty, and does not pass to another.
export function keyedClasses() {
  const present = new Set(classNames());
  return state.keys.map((names) => names.findLast((name) => present.has(name)));
}

// Not where a digit may begin another class's name, such as 747.
export const numberKeysWork = () => classNames().every((name) => !/^[1-9]/.test(name) || (name.length === 1 && keyedClasses()[name - 1] === name));

watch(["store"], () => {
  const keys = Array.from({ length: MOST_KEYS }, (_, position) => state.keys[position] ?? []);
  const largest = state.store.labels.toSorted((a, b) => b.size - a.size).map(({ label }) => label);
  const isDigit = (name) => /^[1-9]$/.test(name);
  for (const name of [...largest.filter(isDigit), ...largest]) {
    const position = isDigit(name) && !keys[name - 1].length ? name - 1 : keys.findIndex((names) => !names.length);
    if (position >= 0 && !keys.flat().includes(name)) keys[position] = [name];
  }
  update({ keys });
});

export function reassignKeys() {
  state.keys = [];
  update({ store: state.store });
}

// Gives the new name once it is saved.
export async function rename(old) {
  const others = classNames().filter((name) => name !== old);
  const advise = (name) => {
    if (others.includes(name)) return `“${name}” exists, so the two classes will be merged.`;
    return otherCase(name, others) ? `This differs from the class “${otherCase(name, others)}” only in case.` : "";
  };
  const name = await ask({ title: `Rename “${old}”`, text: "Give another class's name to merge the two. Undo takes it back.", value: old, action: "Rename", advise });
  if (!name || name === old) return undefined;
  const isMerge = others.includes(name);
  const typed = state.store.names;
  const names = typed.includes(old) ? typed.map((one) => (one === old ? name : one)) : undefined;
  if (!await edit(`“${old}” ${isMerge ? "merged into" : "renamed to"} “${name}”`, () => ({ rename: [old, name], names }))) return undefined;
  if (!isMerge) update({ keys: state.keys.map((had) => (had.includes(old) ? [...had, name] : had.filter((one) => one !== name))) });
  return name;
}

export async function nameClasses() {
  const split = (text) => text.split(",").map((name) => name.trim()).filter(Boolean);
  const advise = (text) => {
    const names = split(text);
    const near = names.find((name) => otherCase(name, [...classNames(), ...names].filter((one) => one !== name)));
    return near ? `“${near}” differs from another class only in case.` : "";
  };
  const text = await ask({
    title: "Name the classes", text: "With commas between, such as cat, dog, fox. They need no label.",
    value: state.store.names.join(", "), action: "Use these", advise,
  });
  if (text === undefined) return say("");
  const names = split(text);
  return await edit(counted(names.length, "class name"), () => ({ names })) && names.length;
}
