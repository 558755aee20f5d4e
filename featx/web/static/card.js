// The classifier's card.
import { $, counted, number, percent } from "./common.js";
import { api } from "./server.js";
import { state, watch } from "./state.js";

// With more labels a fit takes seconds, and would slow the browsing that it runs beside.
const MOST_FITTED_UNASKED = 2000;
let isFitting = false, fittedVersion;

const labelled = () => state.store.images - state.store.unlabelled;
export const fitsUnasked = () => labelled() <= MOST_FITTED_UNASKED || fittedVersion === state.store.version;

function show(headline, basis, { isFitted = false, check = "" } = {}) {
  [$("#accuracy").textContent, $("#basis").textContent] = [headline, basis];
  $("#fit").hidden = fitsUnasked();
  Object.assign($("#check"), { textContent: check, hidden: !check });
  for (const item of document.querySelectorAll("[data-needs-classifier]")) item.hidden = !isFitted;
}

function describe(classes, { estimate, has_checked }) {
  if (estimate) {
    const { accuracy, low, high, checked } = estimate;
    const basis = `That is the 95% interval for the ${counted(state.store.unlabelled, "unlabelled image")}. `
      + `It got ${number(Math.round(accuracy * checked))} of ${number(checked)} right in a spot check.`;
    show(`${Math.floor(100 * low)} to ${percent(Math.ceil(100 * high) / 100)} right`, basis, { isFitted: true, check: "Check more" });
  } else if (state.store.unlabelled) {
    const basis = has_checked ? "The last spot check is unfinished, or too much has been labelled since." : "To learn how often it is right, label a few images drawn at random.";
    show(`${classes.length} classes`, basis, { isFitted: true, check: "Spot check" });
  } else show(`${classes.length} classes`, "Every image has a label. featx evaluate measures the accuracy.", { isFitted: true });
}

// One fit at a time. Labels that arrive meanwhile go into the next.
async function refit() {
  if (isFitting) return;
  const version = state.store.version;
  isFitting = true;
  $(".card").ariaBusy = "true";
  try {
    const { classes } = await api("classifier");
    fittedVersion = version;
    if (version === state.store.version) describe(classes, await api("accuracy"));
  } catch (error) {
    show("Not fitted", error.message);
  }
  isFitting = false;
  $(".card").ariaBusy = "false";
  if (version !== state.store.version) follow();
}

function follow() {
  $("#name-classes").hidden = !state.store.takes_words;
  if (state.store.labels.length < 2) show("Not fitted", `Label images of two classes${state.store.takes_words ? ", or name them" : ""}, and it starts to learn.`);
  else if (fitsUnasked()) refit();
  else show("Not fitted", `With ${counted(labelled(), "label")}, it waits until you ask.`);
}

watch(["store"], follow);
$("#fit").onclick = refit;
