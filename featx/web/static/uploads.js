// Search by an image that is chosen, dropped or pasted.
import { $ } from "./common.js";
import { go } from "./navigation.js";
import { complain, state } from "./state.js";

export const uploads = new Map();
let overlayTimer;

async function searchBy(file) {
  if (!file) return;
  const limit = state.store.most_upload_bytes;
  if (file.size > limit) return complain(`${file.name} is larger than the limit of ${limit / 2 ** 20} MB.`);
  // A dropped folder looks like a file until it is read.
  const bytes = await file.arrayBuffer().catch(() => null);
  if (!bytes) return complain(`${file.name} is a folder, or cannot be read. Drop one image to search by it; featx extract adds folders.`);
  const id = String(Date.now());
  uploads.set(id, new File([bytes], file.name));
  go({ view: "upload", id });
}

document.addEventListener("paste", (event) => searchBy(event.clipboardData.files[0]));
// A drag that is cancelled may send no last event, so the overlay lasts only while they keep coming.
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("#drop").hidden = false;
  clearTimeout(overlayTimer);
  overlayTimer = setTimeout(() => ($("#drop").hidden = true), 600);
});
document.addEventListener("drop", (event) => {
  event.preventDefault();
  $("#drop").hidden = true;
  searchBy(event.dataTransfer.files[0]);
});
$("#choose-file").onclick = () => $("#file").click();
$("#file").onchange = async () => {
  await searchBy($("#file").files[0]);
  $("#file").value = "";
};
