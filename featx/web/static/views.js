// What each address shows. `load` gives the rows, and `pager` what goes below them.
import { nameClasses, rename } from "./classes.js";
import { button, counted, element, fileName, link, number, percent } from "./common.js";
import { isOpenFinding } from "./edits.js";
import { go } from "./navigation.js";
import { api, inTurn } from "./server.js";
import { complain, select, state, update } from "./state.js";
import { uploads } from "./uploads.js";

const PAGE = 96, NEIGHBOURS = 48, SURE = 0.7;
export const ISSUES = {
  wrong_label: ["Wrong labels", "Accepting gives the likely label."],
  outlier: ["Strays", "Accepting takes the label off."],
  copy: ["Copies", "The one to keep is on the right."],
  leak: ["Leaks", "The copy in the other split is on the right."],
  blurry: ["Blurry", ""],
  dark: ["Dark", ""],
  blank: ["Blank", ""],
};
const linkButton = (text, parameters) => element("a", { className: "button", href: link(parameters) }, text);

function browse(asked) {
  const filter = Object.fromEntries(["label", "cluster", "group"].filter((name) => asked.has(name)).map((name) => [name, asked.get(name)]));
  const place = { page: Math.max(1, Math.min(2 ** 31, parseInt(asked.get("page")) || 1)), start: asked.get("start") };
  let title = filter.label ?? "All images";
  if (filter.cluster) title = `Cluster ${filter.cluster}`;
  if (filter.group) title = filter.group === "0" ? "All copies" : `Copies, group ${filter.group}`;

  async function selectMatching() {
    const rows = state.rows;
    const matching = await api("matching", filter).catch((error) => complain(error.message));
    const shown = new Map(rows.map((row) => [row.path, row]));
    if (matching && rows === state.rows) select(matching.map((row) => shown.get(row.path) ?? row), { anchor: rows[0].path });
  }

  async function renameClass() {
    const label = await rename(filter.label);
    if (label) go({ label });
  }

  return {
    title: title || "Unlabelled",
    hint: "Click an image to find similar ones, or tick images to label them.",
    empty: () => ["No images here.", linkButton("All images", {})],
    clickSearches: true,
    load: () => api("images", { ...filter, ...place, limit: PAGE }),
    tools: ({ total }) => [
      total && button("Select all", selectMatching),
      filter.label && button("Rename or merge", renameClass),
    ],
    pager({ total, offset, previous, next }) {
      const pages = Math.ceil(total / PAGE);
      const jump = element("input", { type: "number", min: 1, max: pages, value: Math.ceil(offset / PAGE) + 1, ariaLabel: "Page" });
      jump.onchange = () => go({ ...filter, page: jump.value });
      const where = pages > 1 ? ["Page ", jump, ` of ${number(Math.max(pages, jump.value))} · `] : [];
      return [
        previous && linkButton("Previous", { ...filter, ...previous }),
        element("span", { className: "soft" }, ...where, counted(total, "image")),
        next && linkButton("Next", { ...filter, ...next }),
      ];
    },
  };
}

function search(asked) {
  const terms = Object.fromEntries(["text", "path", "not"].map((name) => [name, asked.getAll(name)]));
  const { text, path } = terms;
  const examples = path.length > 1 ? counted(path.length, "example") : path[0];

  function example(kind, row) {
    const rest = { ...terms, [kind]: terms[kind].filter((one) => one !== row.path) };
    const remove = (rest.path.length || text.length) && element("a", { href: link({ view: "search", ...rest }), ariaLabel: `Leave out ${row.path}` }, "×");
    const picture = element("img", { src: `${row.thumbnail}&large=${path.length + terms.not.length === 1}`, alt: row.path, title: row.path });
    return element("figure", { className: kind }, picture, remove, kind === "not" && element("figcaption", {}, "less like"));
  }

  return {
    tab: "browse",
    title: text.length ? `“${text.join(", ")}”${examples ? ` and ${examples}` : ""}` : `Similar to ${examples ?? "nothing"}`,
    hint: "Tick results, then ask for more or less like them. The number is the cosine similarity.",
    empty: () => ["Nothing was found."],
    clickSearches: true,
    terms,
    load: () => api("search", { ...terms, k: NEIGHBOURS }),
    async query() {
      const { images } = await api("rows", {}, { paths: [...path, ...terms.not] });
      return images.map((row) => example(path.includes(row.path) ? "path" : "not", row));
    },
  };
}

function upload(asked) {
  const file = uploads.get(asked.get("id"));
  return {
    tab: "browse",
    title: `Similar to ${file?.name ?? "your image"}`,
    hint: "The number is the cosine similarity of the features.",
    empty: () => ["Uploads are not kept. Drop, paste or choose the image again."],
    clickSearches: true,
    load: async () => (file ? api("search", { k: NEIGHBOURS }, file) : { images: [] }),
    async query(mayClassify) {
      if (!file) return [];
      const src = URL.createObjectURL(await api("preview", {}, file));
      const caption = element("figcaption", {});
      if (mayClassify) {
        api("predict", {}, file).then(({ label, confidence, familiar }) =>
          caption.append(`${label}? ${percent(confidence)}${familiar ? "" : ", unfamiliar"}`), () => {});
      }
      return [element("figure", {}, element("img", { src, alt: fileName(file.name), onload: () => URL.revokeObjectURL(src) }), caption)];
    },
  };
}

// A list that changes with each label. Going on passes over what is left on the page.
function queue(asked, filter, route, { nextText = "Next", isOpen = (row) => !row.label, done }) {
  const name = link({ view: asked.get("view"), ...filter });
  const rounds = (state.passed[name] ?? []).slice(0, parseInt(asked.get("round")) || 0);
  const passed = rounds.flat();
  const address = (round) => ({ view: asked.get("view"), ...filter, round: round || undefined });

  async function next() {
    const view = state.view;
    await inTurn(() => {}); // what is being saved has not been passed over
    if (view !== state.view) return;
    update({ passed: { ...state.passed, [name]: [...rounds, state.rows.filter(isOpen).map((row) => row.path)] } });
    go(address(rounds.length + 1));
  }

  return {
    next,
    load: () => api(route, filter, { passed }),
    empty: () => (passed.length ? [`That was the last, but for ${counted(passed.length, "image")} that you passed over.`, linkButton("Go through those", address(0))] : [done()]),
    pager: ({ total, images }) => [
      total > images.length && element("span", { className: "soft" }, `${number(total - images.length)} more`),
      button(nextText, next, "primary"),
    ],
  };
}

const allLabelled = (otherwise) => () => (state.store.unlabelled ? otherwise : "Every image has a label.");

const label = (asked) => ({
  title: "Most worth labelling",
  hint: "Select images of one kind, then type their label and Enter, or press its number.",
  ...queue(asked, {}, "suggestions", { nextText: "Next suggestions", done: allLabelled("The unlabelled images are copies of labelled ones, or lie in a test split.") }),
});

const check = (asked) => ({
  tab: "label",
  title: "Spot check",
  hint: "These were drawn at random. Label each one, the hard ones too, and the classifier's card shows how often it is right.",
  ...queue(asked, {}, "check", { nextText: "Check more, for a closer figure", done: allLabelled("Every unlabelled image has been drawn once.") }),
});

function review(asked) {
  const predicted = asked.get("predicted") ?? undefined;
  const view = {
    title: "Predictions, least sure first",
    hint: "Correcting these teaches the most. Select those that are right, and press Enter.",
    ...queue(asked, { predicted }, "predictions", { done: allLabelled(`No unlabelled image is taken for ${predicted}.`) }),
    tools: () => [!predicted && linkButton("By class", { view: "review", predicted: "" })],
  };
  if (predicted === "") return { ...view, load: () => firstOf("predicted", "review") };
  return predicted === undefined ? view : {
    ...view,
    title: `Taken for ${predicted}, surest first`,
    hint: "The sure guesses are selected. Click any that is wrong, then press Enter to accept the rest and go on.",
    firstSelection: (rows) => select(rows.filter((row) => row.familiar && row.confidence >= SURE), { anchor: rows[0].path }),
    goesOnAfterAccepting: true,
  };
}

function audit(asked) {
  const issue = asked.get("issue");
  const [title, hint] = Object.hasOwn(ISSUES, issue) ? ISSUES[issue] : ["Audit", ""];
  const view = queue(asked, { issue }, "findings", { isOpen: isOpenFinding, done: () => "Nothing is left to look at here." });
  return {
    ...view,
    title,
    hint: `Enter accepts, and Delete dismisses for good. ${hint} No file is changed.`,
    working: "Auditing the images…",
    load: issue ? view.load : () => firstOf("issues", "audit"),
    tools: () => [element("a", { className: "button", href: "api/download/audit.csv", download: "" }, "Download findings")],
    firstSelection: (rows) => select([rows[0]], { stepping: true }),
  };
}

// For a view that is always about one entry of a list.
async function firstOf(route, view) {
  const [{ size, ...filter } = {}] = await api(route);
  return { images: [], redirect: size && { view, ...filter } };
}

const map = () => ({
  title: "Map",
  hint: "Similar images lie together. Zoom in to see them. Shift-drag round a region to select it.",
  working: "Laying out the images…",
  isMap: true,
});

export const waysToStart = () => [
  linkButton("Start labelling", { view: "label" }),
  state.store.takes_words && button("Name the classes", startFromNames),
];

export async function startFromNames() {
  if (await nameClasses()) go({ view: "review", predicted: "" });
}

export function viewOf(asked) {
  const views = { search, upload, label, check, review, audit, map };
  const name = Object.hasOwn(views, asked.get("view")) ? asked.get("view") : "browse";
  return { tab: name, ...(views[name] ?? browse)(asked) };
}
