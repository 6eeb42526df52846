// Runs on every page. It asks the server, keeps lists current, and leaves the page once the session has ended.

import { keepSearch, keptSearch } from "./searches.js";

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const fieldsOf = (form) => new URLSearchParams(new FormData(form));
export const PULSE_MS = 20_000; // An open page asks the server at least this often.
const TYPING_PAUSE_MS = 200;
const shownHtml = new WeakMap();

let isAttended = false; // Whether someone has used the page since its last request.

function noteUse() {
  isAttended = true;
}

// The answer to a form may have an address that cannot be opened again, so it names the page that the form is on.
function leaveForSignIn() {
  const path = document.body.dataset.page ?? location.pathname;
  const query = new URLSearchParams({ next: path + location.search });
  location.replace(`/sign-in?${query}`);
}

// Returns the answer's text, or null. Only a request that follows some use of the page keeps the session alive.
export async function ask(url, body) {
  const headers = { "X-CSRF-Token": document.body.dataset.csrf };
  if (!isAttended) headers["X-Unattended"] = "1";
  isAttended = false;
  const method = body ? "POST" : "GET";
  const response = await fetch(url, { method, body, headers }).catch(() => null);
  if (response?.status === 401 || response?.status === 403) {
    leaveForSignIn();
    return null;
  }
  $("#offline").hidden = Boolean(response?.ok);
  return response?.ok ? response.text() : null;
}

// Replaces an element's content if it differs. The keyboard's place and what has been typed in a form are kept.
export function replaceContent(element, html) {
  if (html === null || shownHtml.get(element) === html) return;
  const controls = () => $$("a, button, input", element);
  const fields = () => $$("form[data-keeps] label input", element);
  const keyOf = (field) => `${field.form.action} ${field.name}`;
  const focusedPlace = controls().indexOf(document.activeElement);
  const typed = new Map(fields().map((field) => [keyOf(field), field.value]));

  element.innerHTML = html;
  shownHtml.set(element, html);
  for (const field of fields()) field.value = typed.get(keyOf(field)) ?? field.value;
  controls()[focusedPlace]?.focus({ preventScroll: true });
}

// A list's filters go in its address, so that Back and a saved link show the same list.
// Its search is left out, since that may hold a name.
function addressOf(form) {
  const filters = [...fieldsOf(form)].filter(([name, value]) => value && name !== "csrf" && name !== "words");
  const address = new URL(form.action);
  address.search = new URLSearchParams(filters);
  return address;
}

// Refreshes the list under a form of filters, at intervals and as the filters change.
async function keepListCurrent(form) {
  const list = $("#live");
  let latestRequest = 0;
  let typingTimer;

  async function refresh() {
    latestRequest += 1;
    const request = latestRequest;
    const body = form.method === "post" ? fieldsOf(form) : undefined;
    const html = await ask(form.action, body);
    if (!html || request !== latestRequest) return;
    const page = new DOMParser().parseFromString(html, "text/html");
    replaceContent(list, $("#live", page).innerHTML);
  }

  form.addEventListener("input", () => {
    history.replaceState(history.state, "", addressOf(form));
    if (form.words) keepSearch(form.words.value);
    clearTimeout(typingTimer);
    typingTimer = setTimeout(refresh, TYPING_PAUSE_MS);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  setInterval(refresh, PULSE_MS / 2);
  if (form.words && keptSearch()) {
    form.words.value = keptSearch();
    list.hidden = true; // It lists other infants until the answer comes.
    await refresh();
    list.hidden = false;
  }
}

// A page with a message answers the signing, so the server has the form that the tab was holding.
function forgetSignedForm() {
  if ($("main > .message:not([hidden])")) sessionStorage.removeItem(sessionStorage.getItem("signing"));
  sessionStorage.removeItem("signing");
}

function moveBetweenRows(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const rows = $$("a.row");
  if (step && rows.length && !event.target.matches("select, [type=date]")) {
    rows[rows.indexOf(document.activeElement) + step]?.focus();
    event.preventDefault();
  }
}

// The browser's back button must not bring back a page from before the session ended.
function reloadIfFromHistory(event) {
  if (!event.persisted) return;
  document.body.hidden = true;
  location.reload();
}

for (const kind of ["pointerdown", "keydown", "wheel", "input"]) {
  addEventListener(kind, noteUse, { capture: true, passive: true });
}
// A list and an exam's page ask the server anyway. Any other page asks only to learn that its session has ended.
if ($("[data-live]")) keepListCurrent($("[data-live]"));
else if (!$("#meanwhile")) setInterval(() => ask("/session"), PULSE_MS);
forgetSignedForm();
addEventListener("keydown", moveBetweenRows);
addEventListener("pageshow", reloadIfFromHistory);
