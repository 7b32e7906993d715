// One camera's `enabled` switch and `schedule`.
import { sendCommand } from "./commands.js";
import { $, createButton, createHtml, renderIfChanged } from "./dom.js";

const WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DEFAULT_INTERVAL = { days: WEEKDAYS, start: "22:00", end: "06:00" };

let prefix, savedSchedule;
let isSwitching = false;

function createIntervalRow({ days, start, end }) {
  const checkboxes = WEEKDAYS.map((day) =>
    createHtml("input", { type: "checkbox", ...(days.includes(day) ? { checked: "" } : {}) }),
  );
  // A time input has no 24:00. An end of 00:00 is on the next day, which means the same.
  const [startInput, endInput] = [start, end].map((time) =>
    createHtml("input", { type: "time", required: "", value: time === "24:00" ? "00:00" : time }),
  );
  const row = createHtml(
    "li",
    {},
    createHtml("span", { class: "row" }, ...WEEKDAYS.map((day, index) => createHtml("label", {}, checkboxes[index], day))),
    createHtml("span", { class: "row" }, createHtml("label", {}, "From ", startInput), createHtml("label", {}, "to ", endInput)),
    createButton("Remove", () => {
      row.remove();
      markEdited();
    }),
  );
  row.getInterval = () => ({ days: WEEKDAYS.filter((_, index) => checkboxes[index].checked), start: startInput.value, end: endInput.value });
  return row;
}

const markEdited = () => ($("#save-schedule").hidden = false);

export function renderArming(camera, settings) {
  prefix = `cameras.${camera}`;
  savedSchedule = settings[`${prefix}.schedule`];
  if (!isSwitching) $("#enabled").checked = settings[`${prefix}.enabled`];
  renderIfChanged($("#intervals"), [prefix, savedSchedule], () => {
    $("#save-schedule").hidden = true;
    return (savedSchedule ?? []).map(createIntervalRow);
  });
}

$("#enabled").onchange = async ({ target: { checked } }) => {
  isSwitching = true;
  await sendCommand({ [`${prefix}.enabled`]: checked }, { [`${prefix}.enabled`]: !checked });
  isSwitching = false;
};

$("#add-interval").onclick = () => {
  $("#intervals").append(createIntervalRow(DEFAULT_INTERVAL));
  markEdited();
};

$("#schedule").oninput = markEdited;

$("#schedule").onsubmit = async (event) => {
  event.preventDefault();
  const schedule = [...$("#intervals").children].map((row) => row.getInterval());
  const key = `${prefix}.schedule`;
  if (await sendCommand({ [key]: schedule.length ? schedule : null }, { [key]: savedSchedule })) $("#save-schedule").hidden = true;
};
