// The event history, with each event's snapshot and clip.
import { fetchJson } from "./api.js";
import { $, createButton, createHtml, renderIfChanged } from "./dom.js";

const PAGE_SIZE = 30;
let limit = PAGE_SIZE;
let hasSeveralCameras = false;

function showMedia(title, element) {
  $("#media-title").textContent = title;
  $("#media-content").replaceChildren(element);
  $("#media").showModal();
}

function createEventRow(event) {
  const { object, type, zone, line, direction, snapshot_url, clip_url } = event;
  const speed = object.speed_kmh !== undefined && `at ${Math.round(object.speed_kmh)} km/h`;
  const words = [hasSeveralCameras && `${event.camera}:`, object.label, `#${object.id}`, type, zone, line, direction, speed];
  const title = words.filter(Boolean).join(" ");
  const date = new Date(event.time);
  const isToday = date.toDateString() === new Date().toDateString();
  const time = createHtml("time", { datetime: event.time }, isToday ? date.toLocaleTimeString() : date.toLocaleString());
  const row = createHtml("li", {}, createHtml("span", { class: "summary" }, createHtml("span", {}, title), time));
  if (snapshot_url) {
    const createImage = () => createHtml("img", { src: snapshot_url, alt: `Snapshot of ${title}`, loading: "lazy" });
    row.prepend(createButton(createImage(), () => showMedia(title, createImage()), { class: "thumbnail" }));
  }
  if (clip_url) {
    const playClip = () => showMedia(title, createHtml("video", { src: clip_url, controls: "", autoplay: "", playsinline: "" }));
    row.append(createButton("Play", playClip, { "aria-label": `Play the clip of ${title}` }));
  }
  return row;
}

const formatQuery = () => String(new URLSearchParams([...new FormData($("#event-filters")), ["limit", limit]]));

export async function refreshEvents() {
  if ($("main").hidden) return;
  const query = formatQuery();
  const { events } = await fetchJson(`api/events?${query}`);
  if (query !== formatQuery()) return;
  // Rows are reused, so that their snapshots are not downloaded again and focus is kept.
  const rows = new Map([...$("#events").children].map((row) => [row.eventVersion, row]));
  const versions = events.map(({ event_id, snapshot_url, clip_url }) => `${event_id} ${snapshot_url} ${clip_url}`);
  rows.forEach((row, version) => versions.includes(version) || row.remove());
  versions.forEach((eventVersion, index) => {
    if (rows.has(eventVersion)) return;
    const row = Object.assign(createEventRow(events[index]), { eventVersion });
    $("#events").insertBefore(row, $("#events").children[index] ?? null);
  });
  $("#older-events").hidden = events.length < limit;
}

function renderOptions(select, names) {
  const selectedName = select.value;
  const options = ["", ...new Set(names)];
  renderIfChanged(select, options, () => options.map((name) => new Option(name || "all", name, false, name === selectedName)));
}

export function renderEventFilters(cameras, settings) {
  hasSeveralCameras = cameras.length > 1;
  renderOptions($("#event-filters").elements.camera, cameras);
  renderOptions($("#event-filters").elements.zone, cameras.flatMap((camera) => Object.keys(settings[`cameras.${camera}.zones`] ?? {})));
}

function setLimit(eventCount) {
  limit = eventCount;
  refreshEvents().catch(() => {}); // the polling loop reports a lost connection
}

$("#event-filters").oninput = () => setLimit(PAGE_SIZE);
$("#event-filters").onsubmit = (event) => event.preventDefault();
$("#older-events").onclick = () => setLimit(limit + PAGE_SIZE);
$("#media").onclose = () => $("#media-content").replaceChildren();
