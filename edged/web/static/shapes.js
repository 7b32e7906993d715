// One camera's zones, lines, masks and ground plane, and the commands that edit them.
// Each command names one shape, so concurrent edits from two browsers do not overwrite each other.
import { sendCommand } from "./commands.js";

export const POINT_COUNTS = {
  zones: { min: 3, max: Infinity },
  lines: { min: 2, max: 2 },
  masks: { min: 3, max: Infinity },
  ground_plane: { min: 4, max: 4 },
};

export const isNamedKind = (kind) => kind === "zones" || kind === "lines";

function listEntries(camera, kind, settings) {
  const value = settings[`cameras.${camera}.${kind}`];
  return Object.entries(kind === "ground_plane" && value ? { "ground plane": value } : (value ?? {}));
}

// A shape is { id, camera, kind, name, points, config }. A mask has no name in the config,
// so its points identify it.
export function listShapes(camera, settings) {
  return Object.keys(POINT_COUNTS).flatMap((kind) =>
    listEntries(camera, kind, settings).map(([key, config]) => {
      const isMask = kind === "masks";
      return {
        id: JSON.stringify([camera, kind, isMask ? config : key]),
        camera,
        kind,
        name: isMask ? `mask ${Number(key) + 1}` : key,
        points: isMask ? config : config.points,
        config,
      };
    }),
  );
}

const formatKey = ({ camera, kind, name }) => `cameras.${camera}.${kind}${isNamedKind(kind) ? `.${name}` : ""}`;

function replaceMasks(shape, removed, added) {
  const key = formatKey(shape);
  return sendCommand({ [key]: { remove: removed, add: added } }, { [key]: { remove: added, add: removed } });
}

export function addShape(shape) {
  if (shape.kind === "masks") return replaceMasks(shape, [], [shape.points]);
  return sendCommand({ [formatKey(shape)]: { ...shape.config, points: shape.points } }, { [formatKey(shape)]: null });
}

export function deleteShape(shape) {
  if (shape.kind === "masks") return replaceMasks(shape, [shape.points], []);
  return sendCommand({ [formatKey(shape)]: null }, { [formatKey(shape)]: shape.config });
}

// Sends only the `fields` that differ from the shape's.
export async function updateShape(shape, fields) {
  const previous = { ...shape.config, points: shape.points };
  const changed = Object.keys(fields).filter(
    (field) => JSON.stringify(fields[field]) !== JSON.stringify(previous[field] ?? null),
  );
  if (!changed.length) return true;
  if (shape.kind === "masks") return replaceMasks(shape, [shape.points], [fields.points]);
  if (shape.kind === "ground_plane") return sendCommand({ [formatKey(shape)]: { ...previous, ...fields } }, { [formatKey(shape)]: previous });
  const createCommand = (values) =>
    Object.fromEntries(changed.map((field) => [`${formatKey(shape)}.${field}`, values[field] ?? null]));
  return sendCommand(createCommand(fields), createCommand(previous));
}

export const resetTotals = ({ camera, name }) => sendCommand({ reset_totals: [`${camera}.${name}`] });
