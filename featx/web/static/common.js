export const $ = (selector) => document.querySelector(selector);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const fileName = (path) => path.split("/").at(-1);
export const labelText = (label) => label || "no label";

// A list becomes a repeated parameter, and what is undefined is left out.
export const queryString = (parameters) => new URLSearchParams(Object.entries(parameters)
  .flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one])));
export const link = (parameters) => `./?${queryString(parameters)}`;

// Strings become text nodes, so a file name or a label is never read as markup.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (text, onclick, className = "") => element("button", { type: "button", className, onclick }, text);

// A dialog that resolves to the text that was entered, or to undefined. `advise` comments as one types.
export function ask({ title, text, value = "", action, advise = () => "" }) {
  const [dialog, input] = [$("#ask"), $("#ask input")];
  [$("#ask h2").textContent, $("#ask .soft").textContent, $("#ask .primary").textContent] = [title, text, action];
  input.value = value;
  input.oninput = () => ($("#ask .advice").textContent = advise(input.value.trim()));
  input.oninput();
  dialog.returnValue = "";
  $("#ask [type=button]").onclick = () => dialog.close();
  dialog.showModal();
  input.select();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue ? input.value.trim() : undefined)));
}
