// The keyboard. Letters only ever go into the label box.
import { confirm } from "./bar.js";
import { keyedClasses, numberKeysWork } from "./classes.js";
import { $ } from "./common.js";
import { give, judge, redo, undo } from "./edits.js";
import { move, showDetail } from "./grid.js";
import { say, select, selected, state, update } from "./state.js";

const box = $("#label");
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function toggleDetail() {
  const row = state.selection.get(state.anchor);
  if (state.detail) update({ detail: false });
  else if (row && state.selection.size === 1) showDetail(row);
  else say("Select one image to enlarge it");
}

function escape() {
  if (box.value) box.value = "";
  else if (state.detail) update({ detail: false });
  else if (document.activeElement !== box) select([]);
  $("#grid").focus({ preventScroll: true });
}

function withControl({ key, shiftKey, target }) {
  if (target === box && box.value) return undefined; // these edit the text
  return { z: shiftKey ? redo : undo, y: redo, a: () => select([...selected(), ...state.rows]) }[key.toLowerCase()];
}

function actionFor(event) {
  const { key, target } = event;
  const isCharacter = event.getModifierState("AltGraph");
  // A key that is held down must not run through the images, or the history.
  const once = (action) => action && (() => event.repeat || action());
  if (key === "Escape") return escape;
  if (target !== box && target.matches("input:not([type=checkbox])")) return undefined;
  if ((event.ctrlKey || event.metaKey) && !isCharacter) return once(withControl(event));
  if (target === box) return undefined;
  if (key in ARROWS) return event.altKey ? undefined : () => move(...ARROWS[key], event.shiftKey);
  if (target.matches("a, button, summary") && (key === "Enter" || key === " ")) return undefined;
  if (key === "Enter") return once(confirm);
  if (!box.value) {
    if (/^[1-9]$/.test(key) && state.keys[key - 1].length && numberKeysWork()) {
      const name = keyedClasses()[key - 1];
      return once(() => (name ? give(name) : say(`The class of ${key} is gone`)));
    }
    if (key === " ") return toggleDetail;
    if (key === "/" && state.store.takes_words) return () => $("#words").select();
    if ((key === "Delete" || key === "Backspace") && state.view.tab === "audit") return once(() => judge("dismissed"));
  }
  // The character itself follows, into the box that now has the focus.
  if ([...key].length === 1 || ["Dead", "Process", "Backspace"].includes(key)) box.focus({ preventScroll: true });
  return undefined;
}

document.addEventListener("keydown", (event) => {
  const action = event.key && state.store && !$("#ask").open && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
