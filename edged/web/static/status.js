// The badges, the health list and the state of the runtime overrides.
import { formatCameraProblem } from "./cameras.js";
import { $, createHtml, renderIfChanged, setAlert } from "./dom.js";

const createRow = ([name, value, isFault]) =>
  createHtml("li", isFault ? { class: "bad" } : {}, createHtml("span", {}, name), createHtml("span", {}, value));

function renderBadges(badges) {
  renderIfChanged($("#badges"), badges, () =>
    badges.map(([text, isHealthy]) => createHtml("li", isHealthy ? {} : { class: "bad" }, text)),
  );
}

function listHealthRows(overview) {
  const { stats, model, broker } = overview;
  return [
    ...Object.entries(stats.cameras).flatMap(([name, { status, fps, latency_ms, stream_faults }]) => [
      [name, formatCameraProblem(name, overview) ?? `${fps.toFixed(1)} FPS, ${latency_ms ?? "–"} ms`, status === "offline"],
      ...Object.entries(stream_faults).map(([stream, fault]) => [`${name} ${stream}`, fault, true]),
    ]),
    ["Model", stats.device ? `${model} on ${stats.device}` : "not running", !stats.device],
    ["Broker", broker ? "connected" : "disconnected", !broker],
    ["Queued events", String(stats.outbox.depth), stats.outbox.fault],
    ...(stats.outbox.fault ? [["Outbox", stats.outbox.fault, true]] : []),
    ...(stats.temperature === null ? [] : [["Temperature", `${stats.temperature} °C`]]),
    ...Object.entries(stats.faults).map(([component, fault]) => [component, fault, true]),
  ];
}

export function renderStatus(overview) {
  const { stats, broker, yaml } = overview;
  const offlineCount = Object.values(stats.cameras).filter(({ status }) => status === "offline").length;
  const faultCount = Object.keys(stats.faults).length + Boolean(stats.outbox.fault);
  renderBadges([
    [offlineCount ? `Cameras: ${offlineCount} offline` : "Cameras", !offlineCount],
    [stats.device ? "Model" : "Model: not running", Boolean(stats.device)],
    [broker ? "Broker" : "Broker: disconnected", broker],
    ...(faultCount ? [[`Faults: ${faultCount}`, false]] : []),
  ]);
  $("#health").replaceChildren(...listHealthRows(overview).map(createRow));
  renderIfChanged($("#yaml"), yaml, () => [yaml]);
  $("#overrides").hidden = !yaml;
  $("#overrides-saved").hidden = Boolean(stats.faults.overrides);
  setAlert($("#save-error"), stats.faults.overrides && `Edits apply, but are not saved: ${stats.faults.overrides}`);
  setAlert($("#connection-error"), "");
  document.body.classList.remove("unreachable");
}

export function renderUnreachable() {
  renderBadges([["Unreachable", false]]);
  $("#health").replaceChildren(createRow(["edged", "unreachable", true]));
  setAlert($("#connection-error"), "edged is unreachable, so this page is out of date. Retrying.");
  document.body.classList.add("unreachable");
}
