// The list of shapes, with their counts and a form for each one's settings.
import { $, createButton, createHtml, renderIfChanged } from "./dom.js";
import { selectShape } from "./editor.js";
import { deleteShape, resetTotals, updateShape } from "./shapes.js";

// Rows keep their positions this long after a deletion, so that a double tap hits no other row.
const LAYOUT_FREEZE_MS = 800;

export const parseList = (text) => {
  const items = text.split(",").map((item) => item.trim()).filter(Boolean);
  return items.length ? items : null;
};
const parseNumber = (text) => (text === "" ? null : Number(text));

const LABELS_FIELD = { key: "labels", label: "Labels, separated by commas", placeholder: "all", parse: parseList };
const FIELDS = {
  zones: [
    LABELS_FIELD,
    { key: "loitering", label: "Loitering time in seconds", placeholder: "never", parse: parseNumber, type: "number" },
  ],
  lines: [
    LABELS_FIELD,
    { key: "directions", label: "Two direction names: rightward or downward first", placeholder: "in, out", parse: parseList },
  ],
  ground_plane: [
    { key: "width_meters", label: "Meters from point 1 to 2", placeholder: "", parse: parseNumber, type: "number" },
    { key: "length_meters", label: "Meters from point 2 to 3", placeholder: "", parse: parseNumber, type: "number" },
  ],
};

let editedShapeId = null;
let pendingDeletionCount = 0;
let latest = { shapes: [], counts: {} };

// A row is not rendered again when only its points change.
const getCurrentShape = (shape) => latest.shapes.find(({ id }) => id === shape.id) ?? shape;

function setEditedShape(shapeId) {
  selectShape((editedShapeId = shapeId));
  renderShapeList(latest.shapes, latest.counts);
  $("#shape-list input")?.focus();
}

function createForm(shape) {
  const inputs = FIELDS[shape.kind].map(({ key, placeholder, type = "text" }) =>
    createHtml("input", { type, placeholder, step: "any", value: [shape.config[key] ?? []].flat().join(", ") }),
  );
  const form = createHtml(
    "form",
    { class: "fields" },
    ...FIELDS[shape.kind].map(({ label }, index) => createHtml("label", {}, label, inputs[index])),
    createHtml("div", { class: "row" }, createHtml("button", { class: "primary" }, "Apply"), createButton("Close", () => setEditedShape(null))),
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    const fields = FIELDS[shape.kind].map(({ key, parse }, index) => [key, parse(inputs[index].value)]);
    if (await updateShape(getCurrentShape(shape), Object.fromEntries(fields))) setEditedShape(null);
  };
  return form;
}

async function handleDelete(shape, button) {
  button.disabled = true;
  pendingDeletionCount++;
  await Promise.all([deleteShape(getCurrentShape(shape)), new Promise((resolve) => setTimeout(resolve, LAYOUT_FREEZE_MS))]);
  pendingDeletionCount--;
  $("#shape-list").renderedVersion = null;
  renderShapeList(latest.shapes, latest.counts);
}

function createRow(shape) {
  const createAction = (text, onClick) => createButton(text, onClick, { "aria-label": `${text} ${shape.name}` });
  const actions = [
    ...(shape.kind in FIELDS ? [createAction("Edit", () => setEditedShape(shape.id))] : []),
    ...(shape.kind === "lines" ? [createAction("Reset", () => confirm(`Set the totals of ${shape.name} to 0?`) && resetTotals(shape))] : []),
    createAction("Delete", ({ target }) => handleDelete(shape, target)),
  ];
  const title = createHtml("span", {}, createHtml("b", { class: shape.kind }, shape.name), createHtml("span", { class: "counts" }));
  const form = shape.id === editedShapeId ? [createForm(shape)] : [];
  return createHtml("li", {}, title, createHtml("span", { class: "row" }, ...actions), ...form);
}

export function renderShapeList(shapes, counts) {
  latest = { shapes, counts };
  if (pendingDeletionCount) return;
  const version = [shapes.map(({ id, name, config }) => [id, name, { ...config, points: null }]), editedShapeId];
  renderIfChanged($("#shape-list"), version, () => shapes.map(createRow));
  document.querySelectorAll("#shape-list .counts").forEach((element, index) => {
    const { kind, name } = shapes[index];
    element.textContent = ` ${Object.entries(counts[kind]?.[name] ?? {}).map((entry) => entry.join(" ")).join(", ")}`;
  });
}
