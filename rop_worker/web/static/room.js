// What every page does: asking the server, lists that update themselves, and leaving once the session has ended.

import { keepSearch, keptSearch } from "./searches.js";

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const fieldsOf = (form) => new URLSearchParams(new FormData(form));
export const PULSE_MS = 20_000;

let isAttended = false;
for (const kind of ["pointerdown", "keydown", "wheel", "input"]) {
  addEventListener(kind, () => (isAttended = true), { capture: true, passive: true });
}

// The answer to a form may have an address that cannot be opened again, so it names the page that the form is on.
function leaveForSignIn() {
  const path = document.body.dataset.page ?? location.pathname;
  location.replace(`/sign-in?${new URLSearchParams({ next: path + location.search })}`);
}

// The answer's text, or null. Only a request that follows some use of the page keeps the session alive.
export async function ask(url, body) {
  const headers = { "X-CSRF-Token": document.body.dataset.csrf, ...(!isAttended && { "X-Unattended": "1" }) };
  isAttended = false;
  const response = await fetch(url, { method: body ? "POST" : "GET", body, headers }).catch(() => null);
  if (response?.status === 401 || response?.status === 403) {
    leaveForSignIn();
    return null;
  }
  $("#offline").hidden = Boolean(response?.ok);
  return response?.ok ? response.text() : null;
}

// Does nothing if the content is the same. It keeps the keyboard's place, and what has been typed in a form.
export function replaceContent(element, html) {
  if (html === null || element.shown === html) return;
  const place = $$("a, button, input", element).indexOf(document.activeElement);
  const fields = () => $$("form[data-keeps] label input", element);
  const keyOf = (field) => `${field.form.action} ${field.name}`;
  const typed = new Map(fields().map((field) => [keyOf(field), field.value]));
  element.innerHTML = element.shown = html;
  for (const field of fields()) field.value = typed.get(keyOf(field)) ?? field.value;
  $$("a, button, input", element)[place]?.focus({ preventScroll: true });
}

// A list's filters go in its address, so that Back and a saved link show the same list. Its search may hold a name.
function addressOf(form) {
  const filters = [...fieldsOf(form)].filter(([name, value]) => value && name !== "csrf" && name !== "words");
  const address = new URL(form.action);
  address.search = new URLSearchParams(filters);
  return address;
}

function keepCurrent(form) {
  let latest = 0;
  let typing;
  async function refresh() {
    const turn = ++latest;
    const html = await ask(form.action, form.method === "post" ? fieldsOf(form) : undefined);
    if (html && turn === latest) {
      replaceContent($("#live"), $("#live", new DOMParser().parseFromString(html, "text/html")).innerHTML);
    }
  }
  form.addEventListener("input", () => {
    history.replaceState(history.state, "", addressOf(form));
    if (form.words) keepSearch(form.words.value);
    clearTimeout(typing);
    typing = setTimeout(refresh, 200);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  setInterval(refresh, PULSE_MS / 2);
  if (form.words && keptSearch()) {
    form.words.value = keptSearch();
    $("#live").hidden = true; // It lists other infants until the answer comes.
    refresh().then(() => ($("#live").hidden = false));
  }
}

if ($("[data-live]")) keepCurrent($("[data-live]"));
else if (!$("#meanwhile")) setInterval(() => ask("/session"), PULSE_MS);

// This page answers a signing, so the server has what the tab was holding.
if ($("main > .message:not([hidden])")) sessionStorage.removeItem(sessionStorage.getItem("signing"));
sessionStorage.removeItem("signing");

// In a list, the arrows move between rows.
addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const rows = $$("a.row");
  if (step && rows.length && !event.target.matches("select, [type=date]")) {
    rows[rows.indexOf(document.activeElement) + step]?.focus();
    event.preventDefault();
  }
});

// The browser's back button must not bring back a page from before the session ended.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  document.body.hidden = true;
  location.reload();
});
