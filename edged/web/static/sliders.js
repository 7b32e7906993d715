// One camera's thresholds, below a histogram of its recent scores.
import { sendCommand } from "./commands.js";
import { $, createHtml, renderIfChanged } from "./dom.js";

const DEBOUNCE_MS = 250; // keeps repeated key presses under the daemon's rate limit
const SCORE_RANGE = { min: 0, max: 1, step: 0.01 };
const SLIDERS = [
  ["detect.min_area", "Minimum area, as a fraction of the frame", { min: 0, max: 0.05, step: 0.0005 }],
  ["detect.iou", "NMS IoU threshold", { min: 0.1, max: 1, step: 0.05 }],
  ["fps", "Processed frames per second (0 is unlimited)", { min: 0, max: 30, step: 1 }],
];

// A label with its own min_score does not inherit the camera's, so it gets its own slider.
function listSliders(prefix, settings) {
  const describeSlider = ([key, text, range]) => ({ key: `${prefix}.${key}`, text, range, value: settings[`${prefix}.${key}`] });
  const labelSliders = Object.entries(settings[`${prefix}.detect.labels`] ?? {})
    .filter(([, filter]) => "min_score" in filter)
    .map(([label, filter]) => ({
      ...describeSlider([`detect.labels.${label}.min_score`, `Minimum score for ${label}`, SCORE_RANGE]),
      value: filter.min_score,
    }));
  return [describeSlider(["detect.min_score", "Minimum score", SCORE_RANGE]), ...labelSliders, ...SLIDERS.map(describeSlider)];
}

function createSlider({ key, text, range }) {
  const input = createHtml("input", { type: "range", "aria-label": text, ...range });
  const output = createHtml("output");
  let savedValue, timer;
  let isEditing = false;
  let isTouched = false;
  let isScrolling = false;

  function showValue(value) {
    input.value = output.value = value;
    shadeHistogram();
  }

  async function saveValue() {
    const currentTimer = timer;
    const value = Number(input.value);
    await sendCommand({ [key]: value }, { [key]: savedValue });
    if (timer !== currentTimer) return;
    isEditing = false;
    showValue(savedValue);
  }

  function scheduleSave() {
    clearTimeout(timer);
    if (isEditing && !isTouched) timer = setTimeout(saveValue, DEBOUNCE_MS);
  }

  // A touch moves the thumb at once. If it then becomes a scroll, the browser cancels the pointer.
  input.onpointerdown = ({ pointerType }) => ([isTouched, isScrolling] = [pointerType === "touch", false]);
  input.addEventListener("keydown", () => (isScrolling = false));
  input.onpointerup = () => {
    isTouched = false;
    scheduleSave();
  };
  input.onpointercancel = () => {
    [isEditing, isTouched, isScrolling] = [false, false, true];
    showValue(savedValue);
  };
  input.oninput = () => {
    isEditing = !isScrolling;
    showValue(isEditing ? input.value : savedValue);
  };
  input.onchange = scheduleSave;

  const label = createHtml("label", {}, input, createHtml("span", {}, text), output);
  label.setSavedValue = (value) => {
    savedValue = value;
    if (!isEditing) showValue(value);
  };
  return label;
}

export function renderSliders(camera, settings) {
  const sliders = listSliders(`cameras.${camera}`, settings);
  renderIfChanged($("#sliders"), sliders.map(({ key }) => key), () => sliders.map(createSlider));
  sliders.forEach(({ value }, index) => $("#sliders").children[index].setSavedValue(value));
}

export function renderHistogram(counts) {
  const maxCount = Math.max(...counts, 1);
  const bars = counts.map((count) => {
    const bar = createHtml("div", { title: count });
    bar.style.height = `${100 * Math.sqrt(count / maxCount)}%`;
    return bar;
  });
  $("#histogram").replaceChildren(...bars);
  shadeHistogram();
}

function shadeHistogram() {
  const bars = [...$("#histogram").children];
  const threshold = Number($("#sliders input")?.value);
  bars.forEach((bar, index) => bar.classList.toggle("below", (index + 0.5) / bars.length < threshold));
}
