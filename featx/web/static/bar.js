// The bar at the bottom: the label box, the classes, and what became of each write.
import { classNames, keyedClasses, numberKeysWork, otherCase, reassignKeys } from "./classes.js";
import { $, button, element, labelText, number } from "./common.js";
import { acceptGuesses, give, isGuess, isOpenFinding, judge, redo, undo } from "./edits.js";
import { go } from "./navigation.js";
import { complain, say, selected, state, update, watch } from "./state.js";

const MOST_UNDONE_SHOWN = 4, MOST_EXAMPLES = 100;
const box = $("#label");

async function giveTyped(name) {
  if (!state.selection.size) return say("Select images first");
  const selection = state.selection;
  box.value = "";
  $("#grid").focus({ preventScroll: true });
  if (!await give(name) && state.selection === selection) box.value ||= name;
}

// Enter: the typed label if there is one, and else what the view proposes.
export async function confirm() {
  const name = box.value.trim();
  const { view, stepping } = state;
  const known = name && otherCase(name);
  if (known && state.selection.size) {
    complain(`“${name}” differs from the class “${known}” only in case.`, { [`Use “${known}”`]: () => giveTyped(known), [`Keep “${name}”`]: () => giveTyped(name) }, state.selection);
  } else if (name) giveTyped(name);
  else if (view.tab === "audit") judge("accepted");
  else if (view.tab !== "review") say("Type a label first");
  else if (await acceptGuesses() && view.goesOnAfterAccepting && !stepping && view === state.view) view.next();
}

function refine(kind) {
  const paths = [...state.selection.keys()];
  const { text = [], path = [], not = [] } = state.view.terms ?? {};
  const others = (list) => list.filter((one) => !paths.includes(one));
  const terms = { text, path: others(path), not: others(not) };
  terms[kind].push(...paths);
  if (terms[kind].length > MOST_EXAMPLES) return say(`Select at most ${MOST_EXAMPLES} examples`);
  if (!terms.path.length && !text.length) return say("Keep one example to search by");
  go({ view: "search", ...terms });
}

watch(["store"], () => $("#known-labels").replaceChildren(...classNames().map((value) => element("option", { value }))));

watch(["keys"], () => {
  const keyed = keyedClasses();
  const chips = keyed.map((name, position) => name && element("button", { title: name, onclick: () => give(name) }, numberKeysWork() && element("kbd", {}, String(position + 1)), name));
  $("#chips").replaceChildren(...chips.filter(Boolean), keyed.some((name, position) => !name && state.keys[position].length) ? button("Renumber", reassignKeys, "quiet") : "");
});

watch(["selection", "rows", "keys", "undos", "redos"], () => {
  const rows = selected();
  const unseen = rows.length - state.rows.filter((row) => state.selection.has(row.path)).length;
  $("#selection").textContent = `${rows.length ? number(rows.length) : "None"} selected${unseen ? `, ${number(unseen)} not shown` : ""}`;
  for (const one of document.querySelectorAll("#apply, #chips button:not(.quiet)")) one.disabled = !rows.length;
  $("#accept").hidden = !rows.some((row) => isGuess(row) || isOpenFinding(row));
  $("#dismiss").hidden = !rows.some(isOpenFinding);
  $("#clear").hidden = !rows.some((row) => row.label);
  $("#reset").hidden = !rows.some((row) => row.from_page);
  $("#more-like").hidden = !rows.length || !$("#accept").hidden;
  $("#less-like").hidden = !rows.length || !state.view.terms;
  for (const [name, steps] of [["Undo", state.undos], ["Redo", state.redos]]) {
    Object.assign($(`#${name.toLowerCase()}`), { disabled: !steps.length, title: `${name} ${steps.at(-1)?.title ?? ""}` });
  }
  $("#redo").hidden = !state.redos.length;
});

watch(["status", "saving"], () => {
  const { text, images = [] } = state.saving ? { text: "Saving…" } : state.status;
  const undone = images.slice(0, MOST_UNDONE_SHOWN).map((row) =>
    element("span", { className: "undone", title: row.path }, element("img", { src: row.thumbnail, alt: "" }), `now ${labelText(row.label)}`));
  $("#status").replaceChildren(text, ...undone);
});

watch(["problems", "connection"], () => {
  const line = (text, ...buttons) => element("p", {}, element("span", {}, text), ...buttons);
  const problems = state.problems.map((problem) => line(problem.text, ...Object.entries({ ...problem.choices, Close: null }).map(([text, act]) =>
    button(text, () => {
      update({ problems: state.problems.filter((one) => one !== problem) });
      act?.();
    }))));
  const { message, status } = state.connection;
  const lines = [...(message ? [line(message, status && button("Reload", () => location.assign("./")))] : []), ...problems];
  $("#problems").replaceChildren(...lines);
});

$("#label-form").onsubmit = (event) => {
  event.preventDefault();
  confirm();
};
$("#accept").onclick = () => {
  box.value = "";
  confirm();
};
$("#dismiss").onclick = () => judge("dismissed");
$("#clear").onclick = () => give("");
$("#reset").onclick = () => give(null);
$("#more-like").onclick = () => refine("path");
$("#less-like").onclick = () => refine("not");
$("#undo").onclick = undo;
$("#redo").onclick = redo;
// A clicked button would keep the focus, and the next Enter would press it again.
$("footer").addEventListener("click", (event) => event.detail && event.target.closest("button") && $("#grid").focus({ preventScroll: true }));
// What stays clear of the bars has to know their height.
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${$("footer").offsetHeight}px`)).observe($("footer"));
