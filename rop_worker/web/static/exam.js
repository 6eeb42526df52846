// Runs the page of an exam's photographs: it acts on the keys, and notes which images the reader has opened.

import { fill, form, isGradedByHand, isGrading, save } from "./form.js";
import { actionOf, buttonFor } from "./keys.js";
import { $, $$, ask, fieldsOf, PULSE_MS, replaceContent } from "./room.js";
import { currentPane, viewerActions } from "./viewer.js";

const { exam: examUrl, state } = $("#meanwhile").dataset;

// A reader may begin a comment while the focus is outside its box. Its letters must not act as shortcuts.
const TYPING_MS = 1500; // Keys that follow each other within this time may be a sentence.
let lastCharacterAt = -Infinity;
let isTypingSentence = false;
let formBeforeFill; // It is kept for as long as the key that filled the form may prove to be a letter of a sentence.

// Adds an image to those that the form lists as seen, and marks the thumbnails that are still to be opened.
function noteSeen(thumbnail) {
  const seen = new Set(form.seen.value.split(" ").filter(Boolean));
  if (thumbnail?.dataset.key) seen.add(thumbnail.dataset.key);
  const toOpen = $$("[data-key]:not([data-read])", currentPane.strips);
  for (const each of toOpen) each.classList.toggle("new", !seen.has(each.dataset.key));
  const unseen = toOpen.some((each) => !seen.has(each.dataset.key)) ? "yes" : "";
  const hasChanged = form.unseen.value !== unseen;
  form.seen.value = [...seen].join(" ");
  form.unseen.value = unseen;
  if (hasChanged && isGrading() && $(":checked", form)) save();
}

// Puts the grades back, if the first letters of the sentence have filled them in.
function noteSentence() {
  isTypingSentence = true;
  if (formBeforeFill) {
    formBeforeFill.delete("seen");
    formBeforeFill.delete("unseen");
    fill(formBeforeFill);
  }
  formBeforeFill = undefined;
}

// Whether a key is a character of a sentence. A pause, or a key such as an arrow, ends the sentence.
function isPartOfSentence(event, isShortcut) {
  const isCharacter = event.key.length === 1;
  const isUsedInTyping = isCharacter || event.key === "Shift" || event.key === "Backspace";
  if (event.timeStamp - lastCharacterAt > TYPING_MS || !isUsedInTyping) {
    isTypingSentence = false;
    formBeforeFill = undefined;
  }
  if (!isCharacter) return false;
  lastCharacterAt = event.timeStamp;
  return isTypingSentence || !isShortcut;
}

// Whether the control that has the focus needs this key for itself.
function isForFocusedControl({ key, target }) {
  if (target.matches("textarea, select, [type=date], [type=text]")) return true;
  if (key.startsWith("Arrow")) return target.matches("[type=radio], [type=range]");
  return key === " " && target.matches("input, button, summary");
}

// A key never replaces grades that the reader has chosen by hand.
function fillByKey(button) {
  if (!isGrading() || isGradedByHand()) return;
  formBeforeFill ??= fieldsOf(form);
  button.click();
}

function focusGrades() {
  const stage = $("[name='R.stage']:checked") ?? $("[name='R.stage']");
  stage.focus();
}

function onKey(event) {
  const action = actionOf(event);
  if (action === "leave-grades") {
    event.target.blur?.();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || isForFocusedControl(event)) return;

  const button = action && buttonFor(action);
  const isShortcut = Boolean(button) || action in viewerActions || action === "go-to-grades";
  if (isPartOfSentence(event, isShortcut)) {
    noteSentence();
    return;
  }
  if (action in viewerActions) viewerActions[action]();
  else if (action === "go-to-grades" && isGrading()) focusGrades();
  else if (!button || event.repeat) return;
  else if (form?.contains(button)) fillByKey(button);
  else button.click();
  event.preventDefault();
}

// Tells the server that the page is still open, and shows who else has it and whether the exam has changed.
async function reportOpen() {
  const html = await ask(`${examUrl}/open`, new URLSearchParams({ state }));
  replaceContent($("#meanwhile"), html);
}

if (form) {
  noteSeen();
  currentPane.onSeen = noteSeen;
  form.addEventListener("input", () => {
    formBeforeFill = undefined;
  });
}
addEventListener("keydown", onKey);
setInterval(reportOpen, PULSE_MS);
history.replaceState(null, "", examUrl); // A reload must not repeat a form, or the message that followed one.
currentPane.show(currentPane.thumbnails[0]);
