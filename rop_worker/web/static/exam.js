// The exam page: its keys, and the form. The server derives everything clinical, and keeps the draft.

import { $, $$, ask, fieldsOf, PULSE_MS, replaceContent } from "./room.js";
import { now, viewerKeys } from "./viewer.js";

const { exam, state } = $("#meanwhile").dataset;
const form = $("#reading");
const BOTH_NORMAL = [["R.stage", "0"], ["R.plus", "normal"], ["L.stage", "0"], ["L.plus", "normal"], ["decision", "re-image"]];
const unsavedKey = `unsaved ${document.body.dataset.account} ${exam}`;
let saving = Promise.resolve();
let waiting;
let isByHand = Boolean(form && $(":checked", form));
let proseUntil = 0;

// Until the server has a change, the tab holds it, so that neither a timeout nor a lost connection loses it.
function save() {
  const fields = fieldsOf(form);
  fields.delete("csrf");
  sessionStorage.setItem(unsavedKey, fields);
  clearTimeout(waiting);
  waiting = setTimeout(() => (saving = saving.then(send)), 150);
}

async function send() {
  const fields = sessionStorage.getItem(unsavedKey);
  const html = fields && (await ask(`${exam}/draft`, new URLSearchParams(fields)));
  if (html && fields === sessionStorage.getItem(unsavedKey)) {
    sessionStorage.removeItem(unsavedKey);
    $("#derived").style.minHeight = `${$("#derived").offsetHeight}px`; // Shrinking would move the form under the pointer.
    replaceContent($("#derived"), html);
  }
}

// Sets every grade and the decision, and any other field that is named.
function fill(pairs) {
  const values = new URLSearchParams(pairs);
  form.accepted.value = "";
  for (const input of $$("input, textarea", form)) {
    if (input.matches("[type=radio], [type=checkbox]")) input.checked = values.getAll(input.name).includes(input.value);
    else if (values.has(input.name) && input.name !== "state") input.value = values.get(input.name);
  }
  save();
}

function noteSeen(thumbnail) {
  const seen = new Set([...form.seen.value.split(" "), thumbnail?.dataset.key].filter(Boolean));
  const all = $$("[data-key]", now.strips);
  for (const each of all) each.classList.toggle("new", !seen.has(each.dataset.key));
  const unseen = all.some((each) => !seen.has(each.dataset.key)) ? "yes" : "";
  const hasChanged = form.unseen.value !== unseen;
  form.seen.value = [...seen].join(" ");
  form.unseen.value = unseen;
  if (hasChanged && $("#correction").open && $(":checked", form)) save();
}

if (form) {
  if (sessionStorage.getItem(unsavedKey)) {
    $("#correction").open = isByHand = true;
    fill(sessionStorage.getItem(unsavedKey));
  }
  noteSeen();
  now.onSeen = noteSeen;
  form.addEventListener("input", (event) => {
    isByHand ||= event.target.matches(".choices div input");
    save();
  });
  form.addEventListener("submit", () => {
    clearTimeout(waiting);
    $('[data-press="s"]').disabled = true;
    sessionStorage.setItem("signing", unsavedKey);
  });
  $('[data-press="a"]')?.addEventListener("click", () => fill(JSON.parse(form.dataset.suggestion)));
  $('[data-press="n"]').addEventListener("click", () => fill(BOTH_NORMAL));

  // A second click clears a choice. The pointer leaves no focus behind, or the next arrow would change the grade.
  for (const label of $$(".choices div label", form)) {
    label.firstChild.addEventListener("pointerdown", ({ target }) => (target.wasChecked = target.checked));
    label.firstChild.addEventListener("click", ({ target }) => {
      if (target.wasChecked === undefined) return;
      if (target.wasChecked && target.type === "radio") target.checked = false;
      delete target.wasChecked;
      target.blur();
      save();
    });
  }
}

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isGrading = form && $("#correction").open;
  if (key === "enter" && (event.ctrlKey || event.metaKey)) return isGrading && $('[data-press="s"]').click();
  if (key === "enter" && event.target.matches("#reading input")) return event.preventDefault(); // It would sign.
  if (key === "escape") return event.target.blur?.();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("textarea, [type=date]")) return;
  if (key.startsWith("arrow") && event.target.matches("[type=radio], [type=range]")) return;
  const button = $(`[data-press="${CSS.escape(key)}"]`);
  // A comment that is typed outside its box must neither replace the grades nor sign.
  const isStray = /^\p{L}$/u.test(key) && !(button || viewerKeys[key] || key === "g");
  if (isStray || (key.length === 1 && event.timeStamp < proseUntil)) return (proseUntil = event.timeStamp + 1500);
  if (isByHand && (key === "a" || key === "n")) return;
  if (viewerKeys[key]) viewerKeys[key](event);
  else if (key === "g" && isGrading) ($("[name='R.stage']:checked") ?? $("[name='R.stage']")).focus();
  else if (button && !event.repeat && (isGrading || !form?.contains(button))) button.click();
  else return;
  event.preventDefault();
});

setInterval(async () => {
  replaceContent($("#meanwhile"), await ask(`${exam}/open`, new URLSearchParams({ state })));
  if (form) saving = saving.then(send);
}, PULSE_MS);
history.replaceState(null, "", exam); // A reload must not send a refused form again.
now.show(now.thumbnails[0]);
