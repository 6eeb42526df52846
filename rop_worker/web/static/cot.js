// Keeps one infant's tiles current as its images arrive, and sends the sides that the imager confirms.

import { $, $$, ask, replaceContent } from "./room.js";

const tiles = $("#tiles");
const home = tiles.dataset.home;
const PAUSE_MS = 300;
let shownHtml;

// Pictures that have not changed stay as they are, since the browser keeps none and would fetch them all again.
function showTiles(html) {
  if (html === null || html === shownHtml) return;
  shownHtml = html;
  const oldPictures = new Map($$("img", tiles).map((image) => [image.getAttribute("src"), image]));
  const chosenSides = $$("input[data-by-hand]:checked", tiles);

  replaceContent(tiles, html.replaceAll("<img src=", "<img data-src="));
  for (const image of $$("img", tiles)) {
    const samePicture = oldPictures.get(image.dataset.src);
    oldPictures.delete(image.dataset.src);
    if (samePicture) image.replaceWith(samePicture);
    else image.src = image.dataset.src;
  }
  for (const { name, value } of chosenSides) {
    const input = $(`input[name="${name}"][value="${value}"]`, tiles);
    if (input) {
      input.checked = true;
      input.dataset.byHand = "";
    }
  }
}

async function keepCurrent() {
  if (!document.hidden) showTiles(await ask(`${home}/tiles`));
  setTimeout(keepCurrent, PAUSE_MS);
}

// Returns why the sides were not saved, or an empty string if they were.
async function sendSides(form) {
  const headers = { "X-CSRF-Token": document.body.dataset.csrf, "Content-Type": "application/json" };
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  const response = await fetch(form.dataset.to, { method: "POST", headers, body }).catch(() => null);
  if (response?.ok) return "";
  const answer = await response?.json().catch(() => null);
  return answer?.detail ?? "the server does not answer";
}

async function confirmSides(event) {
  event.preventDefault();
  const form = event.target;
  $("button", form).disabled = true;
  const fault = await sendSides(form);
  const message = $("[role=alert]", form);
  message.hidden = !fault;
  message.textContent = `The sides were not saved: ${fault}`;
  $("button", form).disabled = false;
}

tiles.addEventListener("input", ({ target }) => {
  target.dataset.byHand = "";
});
tiles.addEventListener("submit", confirmSides);
history.replaceState(null, "", home); // A reload must not send a refused form again.
keepCurrent();
