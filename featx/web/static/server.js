// Requests, and keeping the state in line with the store.
import { queryString } from "./common.js";
import { kept, select, selected, state, update } from "./state.js";

const POLL_MILLISECONDS = 1500;
let queue = Promise.resolve();

export async function api(route, parameters = {}, body = undefined) {
  const request = { method: body ? "POST" : "GET", body, headers: {} };
  if (state.store) request.headers["Featx-Store"] = state.store.identity;
  if (body && !(body instanceof Blob)) {
    request.body = JSON.stringify(body);
    request.headers["Content-Type"] = "application/json";
  }
  const response = await fetch(`api/${route}?${queryString(parameters)}`, request).catch(() => {
    throw new Error("The server does not answer. Is featx serve still running?");
  });
  if (response.headers.get("Content-Type") === "image/jpeg") return response.blob();
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer !== undefined) return answer;
  const detail = response.status === 422 && !body ? "The address has a part that this page does not understand." : answer?.detail;
  throw Object.assign(new Error(detail ?? "The server failed. Its terminal says why."), { status: response.status, found: answer?.labels });
}

// Writes and refreshes take turns, so that an older answer never covers a newer one.
export function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

// Takes an answer about `asked`, the rows as they were when the request left.
export function takeRows(asked, { images, version }) {
  if (asked !== state.rows) return;
  const fresh = new Map(images.map((image) => [image.path, image]));
  const gone = new Set(asked.filter((row) => !fresh.has(row.path)));
  for (const row of asked) Object.assign(row, fresh.get(row.path));
  update({ rows: gone.size ? asked.filter((row) => !gone.has(row)) : asked, rowsVersion: version });
  if (gone.size) select(selected().filter((row) => !gone.has(row)));
}

export const follow = () => inTurn(async () => {
  if (state.saving) return; // the last of those writes comes back here
  try {
    const version = state.store && await api("version");
    if (!state.store || version !== state.store.version) {
      const store = await api("store");
      if (!state.store) Object.assign(state, kept(store.identity));
      update({ store });
    }
    const asked = state.rows;
    if (asked.length && state.rowsVersion !== state.store.version) takeRows(asked, await api("rows", {}, { paths: asked.map((row) => row.path) }));
    if (state.connection) update({ connection: "", store: state.store }); // what failed meanwhile tries again
  } catch (error) {
    update({ connection: error });
  }
});

export function keepFollowing() {
  setTimeout(async () => {
    if (!document.hidden) await follow();
    keepFollowing();
  }, POLL_MILLISECONDS);
}

document.addEventListener("visibilitychange", () => document.hidden || follow());
