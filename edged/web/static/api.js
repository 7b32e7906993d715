// HTTP requests to the daemon, and the sign-in form.
import { $, setAlert } from "./dom.js";

const REQUEST_TIMEOUT_MS = 5000;
const PRINTABLE_ASCII = /^[ -~]+$/;

export class UnauthorizedError extends Error {}

export async function fetchResource(path, options = {}) {
  const token = localStorage.token;
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.status !== 401) return response;
  if (token === localStorage.token) {
    if (token) setAlert($("#login-error"), "The token does not match web.token.");
    signOut();
  }
  throw new UnauthorizedError();
}

export const fetchJson = async (path, options) => (await fetchResource(path, options)).json();

export function showSignedIn() {
  $("#login").hidden = true;
  $("main").hidden = false;
  $("#sign-out").hidden = !localStorage.token;
}

function signOut() {
  localStorage.removeItem("token");
  $("#login").hidden = false;
  $("main").hidden = $("#sign-out").hidden = true;
}

$("#login").onsubmit = (event) => {
  event.preventDefault();
  const token = $("#token").value.trim();
  // fetch() throws on a header that is not Latin-1, and web.token is always ASCII.
  const isValid = PRINTABLE_ASCII.test(token);
  setAlert($("#login-error"), isValid ? "" : "A token contains only ASCII characters. Check for curly quotes.");
  if (isValid) localStorage.token = token;
};

$("#sign-out").onclick = () => {
  signOut();
  location.reload();
};
