// The one selected image, large, with what the classifier makes of it.
import { fitsUnasked } from "./card.js";
import { $, button, element, labelText, percent } from "./common.js";
import { give, isGuess, isOpenFinding, remedy } from "./edits.js";
import { move } from "./grid.js";
import { api } from "./server.js";
import { selected, state, update, watch } from "./state.js";

const LIKELIEST = 5;
let shownPath, classified, isClassifying;

// One request at a time, as each may wait for a refit.
async function classify() {
  const path = shownPath, question = `${path} ${state.store.version}`;
  if (!state.detail || isClassifying || classified === question) return;
  isClassifying = true;
  const answer = await api("predict", { path, top: LIKELIEST }).catch((error) => error);
  [isClassifying, classified] = [false, question];
  if (path === shownPath) showAnswer(answer);
  if (fitsUnasked()) classify();
}

function onEnter(row) {
  if (isGuess(row)) return `Enter accepts the guess “${row.predicted}”.`;
  if (!row.key) return "";
  const label = isOpenFinding(row) ? remedy(row) : undefined;
  return `Finding: ${row.detail}. ${label === undefined ? "" : `Enter gives ${labelText(label && `“${label}”`)}.`}`;
}

function showAnswer(answer) {
  const suffixes = Array.from({ length: LIKELIEST }, (_, at) => (at ? `_${at + 1}` : "")).filter((suffix) => answer[`label${suffix}`]);
  $("#likeliest").replaceChildren(...suffixes.map((suffix) => {
    const [label, share] = [answer[`label${suffix}`], answer[`confidence${suffix}`]];
    const choice = element("button", { title: `Label it ${label}`, onclick: () => give(label) }, element("span", {}, label), percent(share));
    choice.style.setProperty("--share", percent(share));
    return choice;
  }));
  $("#familiar").textContent = answer.message ?? (answer.familiar ? "Familiar: it is like the labelled images." : "Unfamiliar: it is unlike every labelled image.");
}

watch(["detail", "selection", "rows", "store"], () => {
  const [row] = state.detail ? selected() : [];
  $("#detail").hidden = !row;
  if (!row) return;
  const image = $("#detail img");
  const source = `${row.thumbnail}&large=true`;
  // The last picture must not stay under this one's name while it loads.
  if (image.getAttribute("src") !== source) image.replaceWith(element("img", { src: source, alt: row.path }));
  $("#detail-path").textContent = row.path;
  $("#detail-label").textContent = `Label: ${labelText(row.label)}. ${onEnter(row)}`;
  if (shownPath !== row.path) {
    [shownPath, classified] = [row.path, undefined];
    $("#likeliest").replaceChildren();
    $("#familiar").replaceChildren(fitsUnasked() ? "" : button("Fit and classify", classify));
  }
  if (fitsUnasked()) classify();
});

$("#detail-close").onclick = () => update({ detail: false });
$("#detail-previous").onclick = () => move(-1, 0);
$("#detail-next").onclick = () => move(1, 0);
$("#detail").addEventListener("click", (event) => event.detail && event.target.closest("button") && $("#grid").focus({ preventScroll: true }));
