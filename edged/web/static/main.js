// Polls the overview and the selected camera's frame. A hidden tab sends no requests.
import { UnauthorizedError, fetchJson, showSignedIn } from "./api.js";
import { renderArming } from "./arming.js";
import { formatCameraProblem, renderCameras } from "./cameras.js";
import { sendCommand, setCommandListener } from "./commands.js";
import { $, setAlert } from "./dom.js";
import { discardDraft, renderShapes } from "./editor.js";
import { refreshEvents, renderEventFilters } from "./events.js";
import { parseList, renderShapeList } from "./shape_list.js";
import { listShapes } from "./shapes.js";
import { renderHistogram, renderSliders } from "./sliders.js";
import { renderStatus, renderUnreachable } from "./status.js";
import { clearView, renderView } from "./viewer.js";

const OVERVIEW_INTERVAL_MS = 1000;
const VIEW_INTERVAL_MS = 80;
const RETRY_INTERVAL_MS = 1000;

let camera, overview, counts, lastFrameIndex;
let requestCount = 0;
let lastRenderedRequest = 0;

const getLabelsKey = () => `cameras.${camera}.detect.labels`;

function selectCamera(name) {
  [camera, lastFrameIndex, counts] = [name, null, null];
  clearView();
  renderHistogram([]);
  discardDraft();
  renderOverview();
}

function renderRegions() {
  const shapes = listShapes(camera, overview.settings);
  renderShapes(camera, shapes);
  renderShapeList(shapes, counts ?? {});
}

function renderOverview() {
  const { name, stats, settings } = overview;
  const cameras = Object.keys(stats.cameras);
  if (!cameras.length) return renderStatus(overview); // the model is still loading
  if (!Object.hasOwn(stats.cameras, camera)) return selectCamera(cameras[0]);
  $("#device-name").textContent = name;
  document.title = `edged ${name}`;
  renderCameras(overview, camera, selectCamera);
  setAlert($("#camera-fault"), formatCameraProblem(camera, overview));
  if (document.activeElement !== $("#labels")) $("#labels").value = Object.keys(settings[getLabelsKey()] ?? {}).join(", ");
  renderStatus(overview);
  renderEventFilters(cameras, settings);
  renderArming(camera, settings);
  renderSliders(camera, settings);
  renderRegions();
}

async function refreshOverview() {
  const requestNumber = ++requestCount;
  const response = await fetchJson("api/overview");
  if (requestNumber < lastRenderedRequest) return; // a later request has already been answered
  [overview, lastRenderedRequest] = [response, requestNumber];
  showSignedIn();
  renderOverview();
}

async function refreshView() {
  if (!camera || $("main").hidden) return;
  const requestedCamera = camera;
  const layers = [...document.querySelectorAll("#layers :checked")].map((input) => input.name);
  const query = new URLSearchParams([["camera", camera], ["last_frame", lastFrameIndex], ...layers.map((name) => ["layer", name])]);
  const view = await fetchJson(`api/view?${query}`);
  if (requestedCamera !== camera || !view.image) return;
  [lastFrameIndex, counts] = [view.frame, view.state];
  renderView(view, layers.includes("rois"));
  renderHistogram(view.histogram);
  renderRegions();
}

async function pollForever(refresh, intervalMs, onError = () => {}) {
  for (;;) {
    let delayMs = intervalMs;
    try {
      if (!document.hidden) await refresh();
    } catch (error) {
      onError(error);
      delayMs = RETRY_INTERVAL_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, delayMs));
  }
}

$("#layers").onchange = () => (lastFrameIndex = null);
$("#labels").onchange = () => {
  const previous = overview.settings[getLabelsKey()];
  const labels = parseList($("#labels").value);
  const filters = labels && Object.fromEntries(labels.map((label) => [label, previous?.[label] ?? {}]));
  sendCommand({ [getLabelsKey()]: filters }, { [getLabelsKey()]: previous });
};
setCommandListener(refreshOverview);
pollForever(refreshOverview, OVERVIEW_INTERVAL_MS, (error) => error instanceof UnauthorizedError || renderUnreachable());
pollForever(refreshEvents, OVERVIEW_INTERVAL_MS);
pollForever(refreshView, VIEW_INTERVAL_MS);
