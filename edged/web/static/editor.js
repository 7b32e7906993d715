// Draws shapes over the frame, and edits their points by mouse, touch or keyboard.
import { $, createHtml, createSvg, renderIfChanged, setAlert } from "./dom.js";
import { POINT_COUNTS, addShape, isNamedKind, updateShape } from "./shapes.js";
import { createCaption, frameSize, getScreenPixelSize } from "./viewer.js";

const DRAG_THRESHOLD_PX = 3;
const BORDER_SNAP = 0.015; // of the frame; a truncated object's bottom-center point is on the border
const KEYBOARD_STEP = 0.02; // of the frame; more than BORDER_SNAP, so that a point can leave the border
const KEYBOARD_DEBOUNCE_MS = 400;
const ARROW_OFFSETS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const POINT_HINTS = { lines: "both ends", ground_plane: "the four corners of a rectangle on the ground, in order" };
const DEFAULT_POINTS = [[0.4, 0.4], [0.6, 0.4], [0.6, 0.6], [0.4, 0.6]];

let camera = null;
let shapes = [];
let selectedShapeId = null;
let draft = null; // the shape that is being added
let drag = null; // { shape, pointIndex, startPoint, startX, startY, hasMoved }
const keyboardTimers = new Map(); // by shape id
const unsavedPoints = new Map(); // by shape id, until the daemon has answered

const listVisibleShapes = () => (draft ? [...shapes, draft] : shapes);
const getPoints = (shape) => unsavedPoints.get(shape.id) ?? shape.points;
const snapCoordinate = (value) => (value < BORDER_SNAP ? 0 : value > 1 - BORDER_SNAP ? 1 : Number(value.toFixed(3)));

function createOutline(shape) {
  const pixels = getPoints(shape).map(([x, y]) => [x * frameSize.width, y * frameSize.height]);
  const outline = createSvg(shape.kind === "lines" ? "polyline" : "polygon", { points: pixels.join(" ") });
  const topmost = pixels.toSorted((a, b) => a[1] - b[1])[0];
  return createSvg("g", { class: shape.kind }, outline, ...(shape === draft ? [] : createCaption(shape.name, ...topmost)));
}

// Handles are HTML buttons: SVG children ignore touch-action, and take no keyboard focus.
function renderHandles() {
  const handles = (draft ? [draft] : shapes).flatMap((shape) =>
    getPoints(shape).map((point, pointIndex) => ({ shape, point, pointIndex })),
  );
  const formatLabel = ({ shape, pointIndex }) => `Point ${pointIndex + 1} of ${shape.name}`;
  renderIfChanged($("#handles"), handles.map((handle) => [handle.shape.kind, formatLabel(handle)]), () =>
    handles.map((handle) => createHtml("button", { class: handle.shape.kind, "aria-label": formatLabel(handle) })),
  );
  handles.forEach((handle, index) => {
    const element = $("#handles").children[index];
    element.handle = handle;
    [element.style.left, element.style.top] = handle.point.map((value) => `${100 * value}%`);
  });
}

function renderEditor() {
  const visible = listVisibleShapes();
  const version = [visible.map((shape) => [shape.id, shape.name, getPoints(shape)]), frameSize, getScreenPixelSize()];
  renderIfChanged($("#outlines"), version, () => visible.map(createOutline));
  renderHandles();
  $("#overlay").classList.toggle("drawing", Boolean(draft));
  $("#tools").hidden = Boolean(draft);
  $("#draft").hidden = !draft;
  $("#draft-name").hidden = !isNamedKind(draft?.kind);
  $("#draft-dimensions").hidden = draft?.kind !== "ground_plane";
  $("#tools [data-kind=ground_plane]").hidden = shapes.some(({ kind }) => kind === "ground_plane");
  $("#editor-hint").textContent = draft
    ? `Tap the frame at ${POINT_HINTS[draft.kind] ?? "each corner"}, then save.`
    : "Drag a point, or move it with the arrow keys. An object's position is the bottom center of its box.";
}

function movePoint(shape, pointIndex, point) {
  const points = getPoints(shape).with(pointIndex, point.map(snapCoordinate));
  if (shape === draft) draft.points = points;
  else unsavedPoints.set(shape.id, points);
  renderEditor();
}

async function savePoints(shape) {
  const points = unsavedPoints.get(shape.id);
  if (!points) return;
  await updateShape(shape, { points });
  if (unsavedPoints.get(shape.id) === points) unsavedPoints.delete(shape.id);
  renderEditor();
}

function appendDraftPoint(point) {
  draft.points = [...draft.points, point.map(snapCoordinate)].slice(-POINT_COUNTS[draft.kind].max);
  renderEditor();
}

// Hit areas overlap, so the nearest center wins. The selected shape wins a tie.
function findNearestHandle({ clientX, clientY }) {
  const { left, top, width, height } = $("#overlay").getBoundingClientRect();
  const computeDistance = ({ shape, point: [x, y] }) =>
    Math.hypot(left + x * width - clientX, top + y * height - clientY) -
    (shape.id === selectedShapeId ? DRAG_THRESHOLD_PX : 0);
  const handles = [...$("#handles").children].map((element) => element.handle);
  return handles.reduce((nearest, handle) => (computeDistance(handle) < computeDistance(nearest) ? handle : nearest));
}

$("#handles").onpointerdown = (event) => {
  const { shape, point, pointIndex } = findNearestHandle(event);
  drag = { shape, pointIndex, startPoint: point, startX: event.clientX, startY: event.clientY, hasMoved: false };
  $("#handles").setPointerCapture(event.pointerId);
};

$("#handles").onpointermove = (event) => {
  if (!drag) return;
  const [dx, dy] = [event.clientX - drag.startX, event.clientY - drag.startY];
  drag.hasMoved ||= Math.hypot(dx, dy) >= DRAG_THRESHOLD_PX;
  if (!drag.hasMoved) return;
  const { width, height } = $("#overlay").getBoundingClientRect();
  movePoint(drag.shape, drag.pointIndex, [drag.startPoint[0] + dx / width, drag.startPoint[1] + dy / height]);
};

$("#handles").onpointerup = () => {
  if (drag?.hasMoved) savePoints(drag.shape);
  drag = null;
};

$("#handles").onpointercancel = () => {
  if (drag) unsavedPoints.delete(drag.shape.id);
  drag = null;
  renderEditor();
};

$("#handles").onkeydown = (event) => {
  const offset = ARROW_OFFSETS[event.key];
  if (!offset) return;
  event.preventDefault();
  const { shape, point, pointIndex } = event.target.handle;
  movePoint(shape, pointIndex, point.map((value, axis) => value + KEYBOARD_STEP * offset[axis]));
  clearTimeout(keyboardTimers.get(shape.id));
  keyboardTimers.set(shape.id, setTimeout(() => savePoints(shape), KEYBOARD_DEBOUNCE_MS));
};

$("#overlay").onclick = (event) => {
  const { left, top, width, height } = $("#overlay").getBoundingClientRect();
  if (draft) appendDraftPoint([(event.clientX - left) / width, (event.clientY - top) / height]);
};

$("#add-point").onclick = () => {
  appendDraftPoint(DEFAULT_POINTS[draft.points.length % DEFAULT_POINTS.length]);
  $("#handles").lastChild.focus();
};

$("#tools").onclick = ({ target }) => {
  if (!target.dataset.kind) return;
  draft = { id: "draft", camera, kind: target.dataset.kind, name: "the new shape", points: [] };
  $("#draft-name").value = "";
  renderEditor();
  $("#add-point").focus();
};

export function discardDraft() {
  draft = null;
  setAlert($("#draft-error"), "");
  renderEditor();
}

$("#cancel").onclick = discardDraft;

$("#draft").onsubmit = async (event) => {
  event.preventDefault();
  const { kind, points } = draft;
  const name = $("#draft-name").value.trim();
  const isNameTaken = shapes.some((shape) => shape.kind === kind && shape.name === name);
  let error = "";
  if (isNamedKind(kind) && (!name || isNameTaken)) error = "Enter a name that is not in use.";
  if (points.length < POINT_COUNTS[kind].min) error = `Add at least ${POINT_COUNTS[kind].min} points first.`;
  setAlert($("#draft-error"), error);
  if (error) return;
  $("#save").disabled = true;
  const dimensions = [...$("#draft-dimensions").querySelectorAll("input")].map((input) => [input.name, Number(input.value)]);
  const config = kind === "ground_plane" ? Object.fromEntries(dimensions) : {};
  if (await addShape({ ...draft, name, config })) discardDraft();
  $("#save").disabled = false;
};

export function selectShape(shapeId) {
  selectedShapeId = shapeId;
}

export function renderShapes(cameraName, cameraShapes) {
  [camera, shapes] = [cameraName, cameraShapes];
  renderEditor();
}
