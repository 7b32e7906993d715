// The overview of all cameras, which also selects one.
import { $, createButton, createHtml, renderIfChanged } from "./dom.js";

// Returns why a camera processes no frames, or null if it is online.
export function formatCameraProblem(name, { stats, settings }) {
  const { status, fault } = stats.cameras[name];
  if (status === "online") return null;
  if (status === "disabled") return settings[`cameras.${name}.enabled`] ? "disabled: outside its schedule" : "disabled: switched off";
  return `offline: ${fault ?? "no frame has been processed"}`;
}

export function renderCameras(overview, selectedCamera, onSelect) {
  const cameras = Object.entries(overview.stats.cameras).map(([name, { status }]) => [name, status, formatCameraProblem(name, overview)]);
  renderIfChanged($("#cameras"), [cameras, selectedCamera], () =>
    cameras.map(([name, status, problem]) => {
      const button = createButton(name, () => onSelect(name), { "aria-current": name === selectedCamera, class: status, title: problem ?? "" });
      button.append(" ", createHtml("small", {}, problem ?? status));
      return button;
    }),
  );
}
