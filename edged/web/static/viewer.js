// The live frame, with its detections, rejected boxes and ROIs.
import { $, createSvg } from "./dom.js";

const CAPTION_HEIGHT_PX = 12;
const CHARACTER_WIDTH = 0.6; // relative to the font size
const MAX_CAPTION_SHIFTS = 6;

export const frameSize = { width: 16, height: 9 };

// The length of one screen pixel, in frame pixels.
export const getScreenPixelSize = () => frameSize.width / ($("#overlay").clientWidth || 1);

// Places `text` above (x, y), shifted down until it overlaps none of the `occupied` boxes.
// Returns an empty list if there is no free position nearby.
export function createCaption(text, x, y, occupied = []) {
  const fontSize = CAPTION_HEIGHT_PX * getScreenPixelSize();
  const width = CHARACTER_WIDTH * fontSize * text.length;
  const left = Math.max(0, Math.min(x, frameSize.width - width));
  const lineHeight = 1.2 * fontSize;
  for (let shift = 0; shift < MAX_CAPTION_SHIFTS; shift++) {
    const baseline = Math.max(y - fontSize / 2, fontSize) + shift * 1.01 * lineHeight;
    const overlapsCaption = (other) =>
      left < other.right && other.left < left + width && Math.abs(baseline - other.baseline) < lineHeight;
    if (!occupied.some(overlapsCaption)) {
      occupied.push({ left, right: left + width, baseline });
      return [createSvg("text", { x: left, y: baseline, "font-size": fontSize }, text)];
    }
  }
  return [];
}

export function renderView(view, showsRois) {
  Object.assign(frameSize, { width: view.width, height: view.height });
  $("#frame").src = `data:image/jpeg;base64,${view.image}`;
  $("#frame").hidden = false;
  $("#stage").style.maxWidth = `${(80 * view.width) / view.height}vh`;
  $("#overlay").setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
  const occupied = [];
  const createBox = (className, [left, top, right, bottom], text) =>
    createSvg(
      "g",
      { class: className },
      createSvg("rect", { x: left, y: top, width: right - left, height: bottom - top }),
      ...(text ? createCaption(text, left, top, occupied) : []),
    );
  // Reported objects get the first choice of caption positions, and are drawn on top.
  const boxes = [
    ...view.detections.map(({ label, id, score, box }) =>
      createBox("object", box, `${label}${id ? ` #${id}` : ""} ${score.toFixed(2)}`),
    ),
    ...view.rejected.map(({ label, reason, box }) => createBox("rejected", box, `${label}: ${reason}`)),
    ...(showsRois ? view.rois : []).map(({ box, scale }) => createBox("roi", box, scale && `${scale}×`)),
  ];
  $("#detections").replaceChildren(...boxes.reverse());
}

export function clearView() {
  $("#frame").hidden = true;
  $("#detections").replaceChildren();
}
