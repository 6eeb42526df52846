// Runs the reading form. The server derives everything clinical, and keeps the draft.

import { actionOf, buttonFor } from "./keys.js";
import { $, $$, ask, fieldsOf, PULSE_MS, replaceContent } from "./room.js";

export const form = $("#reading"); // It is null for a person who may not sign.
const home = form?.dataset.home;
const staysInTab = form?.hasAttribute("data-stays-in-tab"); // The server keeps no draft of a new bedside examination.
const unsavedKey = `unsaved ${document.body.dataset.account} ${home}`;
const SAVE_DELAY_MS = 150;
let sending = Promise.resolve();
let saveTimer;
let lastSent;
let isByHand = Boolean(form && $(":checked", form));

export const isGrading = () => Boolean(form) && $("#correction").open;
export const isGradedByHand = () => isByHand;

// Until the server has a change, the tab holds it, so that neither a timeout nor a lost connection loses it.
export function save() {
  const fields = fieldsOf(form);
  fields.delete("csrf");
  sessionStorage.setItem(unsavedKey, fields);
  clearTimeout(saveTimer);
  saveTimer = setTimeout(sendInTurn, SAVE_DELAY_MS);
}

// Drafts go one at a time, so that an older one cannot overtake a newer.
function sendInTurn() {
  sending = sending.then(sendDraft);
}

async function sendDraft() {
  const fields = sessionStorage.getItem(unsavedKey);
  if (!fields || (staysInTab && fields === lastSent)) return;
  const html = await ask(`${home}/draft`, new URLSearchParams(fields));
  if (!html || fields !== sessionStorage.getItem(unsavedKey)) return;
  lastSent = fields;
  if (!staysInTab) sessionStorage.removeItem(unsavedKey);
  const derived = $("#derived");
  derived.style.minHeight = `${derived.offsetHeight}px`; // Shrinking would move the form under the pointer.
  replaceContent(derived, html);
}

// Sets every radio button and checkbox from these names and values, and any other field that they name.
export function fill(pairs) {
  const values = new URLSearchParams(pairs);
  values.delete("state");
  values.delete("confirmed");
  form.accepted.value = "";
  for (const input of $$("input, textarea", form)) {
    if (input.matches("[type=radio], [type=checkbox]")) input.checked = values.getAll(input.name).includes(input.value);
    else if (values.has(input.name)) input.value = values.get(input.name);
  }
  save();
}

// The zone and the extent of ROP mean something else, or nothing, once the eye has none.
function clearZoneAndExtent(stageInput) {
  const [side] = stageInput.name.split(".");
  const selector = `[name="${side}.zone"], [name="${side}.hours"], [name="${side}.signs"][value=notch]`;
  for (const input of $$(selector, form)) input.checked = false;
}

function onInput({ target }) {
  if (target.matches(".choices div input")) isByHand = true;
  if (target.matches('[name$=".stage"][value="0"]')) clearZoneAndExtent(target);
  save();
}

function onSubmit() {
  clearTimeout(saveTimer);
  $("button.primary", form).disabled = true;
  sessionStorage.setItem("signing", unsavedKey); // room.js removes the unsaved form once the next page shows an answer.
}

function onKey(event) {
  const action = actionOf(event);
  if (action === "sign") {
    if (isGrading() && !event.repeat) $("button.primary", form).click();
  } else if (event.key === "Enter" && event.target.matches("#reading input")) {
    event.preventDefault(); // The browser would submit the form, and no plain key may sign.
  } else if (action === "clear-choice" && event.target.matches("#reading [type=radio]")) {
    event.target.checked = false;
    save();
  }
}

// A second click clears a choice. The pointer leaves no focus behind, or the next arrow would change the grade.
function clearOnSecondClick(input) {
  let wasChecked; // It stays undefined for a click that the keyboard made.
  input.addEventListener("pointerdown", () => {
    wasChecked = input.checked;
  });
  input.addEventListener("click", () => {
    if (wasChecked === undefined) return;
    if (wasChecked && input.type === "radio") input.checked = false;
    wasChecked = undefined;
    input.blur();
    save();
  });
}

// Brings back what the tab holds. After a refusal the server has already filled the form in.
function restoreUnsaved() {
  if ($("#refusal")) {
    if (!staysInTab) sessionStorage.removeItem(unsavedKey);
    history.replaceState(null, "", home); // A reload must not send the form again.
    return;
  }
  const unsaved = sessionStorage.getItem(unsavedKey);
  if (unsaved) {
    $("#correction").open = true;
    isByHand = true;
    fill(unsaved);
  }
}

if (form) {
  restoreUnsaved();
  form.addEventListener("input", onInput);
  form.addEventListener("submit", onSubmit);
  $("#leave")?.addEventListener("click", () => sessionStorage.removeItem(unsavedKey));
  buttonFor("accept-suggestion")?.addEventListener("click", () => fill(JSON.parse(form.dataset.suggestion)));
  buttonFor("both-normal").addEventListener("click", () => fill(JSON.parse(form.dataset.bothNormal)));
  addEventListener("keydown", onKey);
  setInterval(sendInTurn, PULSE_MS);
  for (const input of $$(".choices div input", form)) clearOnSecondClick(input);
}
