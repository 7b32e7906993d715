// Sends commands in order, and keeps the undo stack.
import { fetchJson } from "./api.js";
import { $, setAlert } from "./dom.js";

const undoStack = []; // the inverse of each accepted command
let lastCommand = Promise.resolve();
let refreshSettings = async () => {};

export function setCommandListener(listener) {
  refreshSettings = listener;
}

async function postCommand(command) {
  const result = await fetchJson("api/set", { method: "POST", body: JSON.stringify(command) }).catch(() => ({
    error: "edged did not respond, so the edit may not have been applied.",
  }));
  setAlert($("#command-error"), result.ok ? "" : result.error);
  await refreshSettings().catch(() => {}); // the polling loop reports a lost connection
  return Boolean(result.ok);
}

// Resolves to whether the daemon accepted `command`, once the displayed settings include it.
export async function sendCommand(command, inverseCommand) {
  lastCommand = lastCommand.then(() => postCommand(command));
  const isAccepted = await lastCommand;
  if (isAccepted && inverseCommand) undoStack.push(inverseCommand);
  $("#undo").disabled = !undoStack.length;
  return isAccepted;
}

$("#undo").onclick = () => undoStack.length && sendCommand(undoStack.pop());

$("#reset").onclick = () => {
  if (!confirm("Discard every override made here or over MQTT?")) return;
  undoStack.length = 0;
  sendCommand({ reset: true });
};
