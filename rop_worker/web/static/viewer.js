// Runs the viewer: one pane for this exam and one for an earlier exam, under the same zoom and filters.

import { buttonFor } from "./keys.js";
import { isOn, Pane } from "./pane.js";
import { $, $$, ask } from "./room.js";

const MOST_ZOOM = 12;
const ZOOM_STEP = 1.5;
const DOUBLE_CLICK_ZOOM = 3;
const PAN_STEP = 0.15;
const LEAST_SWIPE_PIXELS = 50;

// Every place and distance here is in widths and heights of a pane, measured from its middle.
const MIDDLE = { x: 0, y: 0 };
const view = { zoom: 1, x: 0, y: 0 };

export const currentPane = new Pane("now");
const earlierPane = new Pane("before");
let earlierExamUrl;

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

// Applies the zoom, the panning and the filters to both panes.
function applyView() {
  const furthest = (view.zoom - 1) / 2;
  view.x = clamp(view.x, -furthest, furthest);
  view.y = clamp(view.y, -furthest, furthest);
  const filters = [`brightness(${$("#brightness").value})`, `contrast(${$("#contrast").value})`];
  if (isOn("red-free")) filters.unshift("url(#red-free)");
  for (const plate of $$(".plate")) {
    plate.style.transform = `translate(${100 * view.x}%, ${100 * view.y}%) scale(${view.zoom})`;
    plate.parentNode.classList.toggle("zoomed", view.zoom > 1);
    $("canvas", plate).style.filter = filters.join(" ");
  }
}

// Zooms so that the part of the image at `fixed` stays where it is.
function zoomBy(factor, fixed = MIDDLE) {
  const zoom = clamp(view.zoom * factor, 1, MOST_ZOOM);
  const change = zoom / view.zoom;
  view.zoom = zoom;
  view.x = fixed.x + (view.x - fixed.x) * change;
  view.y = fixed.y + (view.y - fixed.y) * change;
  applyView();
}

function zoomToFit() {
  view.zoom = 1;
  applyView();
}

function pan(x, y) {
  view.x += x;
  view.y += y;
  applyView();
}

function brighten(steps) {
  $("#brightness").stepUp(steps);
  applyView();
}

function resetView() {
  $("#brightness").value = 1;
  $("#contrast").value = 1;
  zoomToFit();
}

function placeIn(figure, { clientX, clientY }) {
  const box = figure.getBoundingClientRect();
  return { x: (clientX - box.x) / box.width - 0.5, y: (clientY - box.y) / box.height - 0.5 };
}

function pixelsBetween(one, other) {
  return Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);
}

// Makes a pane answer the wheel, a double click, dragging, pinching and swiping.
function listenToPointers(figure) {
  const pointers = new Map(); // It holds the latest event of each pointer that is down.
  let swipeStart = null;

  figure.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomBy(Math.exp(-event.deltaY / 400), placeIn(figure, event));
  });
  figure.addEventListener("dblclick", (event) => {
    if (view.zoom > 1) zoomToFit();
    else zoomBy(DOUBLE_CLICK_ZOOM, placeIn(figure, event));
  });
  figure.addEventListener("pointerdown", (event) => {
    if (event.target.matches("a")) return;
    figure.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    swipeStart = pointers.size === 1 ? event : null;
  });
  figure.addEventListener("pointermove", (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    pointers.set(event.pointerId, event);
    const otherFinger = [...pointers.values()].find((each) => each !== event);
    if (otherFinger) {
      const spread = pixelsBetween(event, otherFinger) / pixelsBetween(last, otherFinger);
      zoomBy(spread || 1, placeIn(figure, otherFinger));
    } else {
      const from = placeIn(figure, last);
      const to = placeIn(figure, event);
      pan(to.x - from.x, to.y - from.y);
    }
  });
  figure.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  figure.addEventListener("pointerup", (event) => {
    const wasDown = pointers.delete(event.pointerId);
    if (!wasDown || !swipeStart || view.zoom > 1) return;
    const leftwards = swipeStart.clientX - event.clientX;
    if (Math.abs(leftwards) > LEAST_SWIPE_PIXELS) currentPane.step(Math.sign(leftwards));
  });
}

// The earlier exam shows the same eye, at the same place in its series, or else the nearest that it has.
function showCounterpart(thumbnail) {
  if (!isOn("compare")) return;
  const strip = thumbnail.parentNode;
  const kind = thumbnail.matches(".montage") ? ".montage" : "[data-key]";
  const place = $$(kind, strip).indexOf(thumbnail);
  const sameEye = `[data-side="${strip.dataset.side}"]`;
  const ofSameKind = $$(`${sameEye} ${kind}`, earlierPane.strips);
  const ofSameEye = $$(`${sameEye} button`, earlierPane.strips);
  const candidates = [ofSameKind[place], ofSameKind.at(-1), ofSameEye[0], earlierPane.thumbnails[0]];
  earlierPane.show(candidates.find(Boolean));
}

// Shows or hides the earlier exam, and fetches its thumbnails if it is newly chosen.
async function updateComparison() {
  earlierPane.figure.hidden = !isOn("compare");
  earlierPane.strips.hidden = !isOn("compare");
  const url = $("#compared").value;
  if (earlierExamUrl !== url) {
    const html = await ask(url);
    if (html === null || url !== $("#compared").value) return;
    earlierExamUrl = url;
    earlierPane.strips.innerHTML = html;
  }
  if (currentPane.chosen) showCounterpart(currentPane.chosen);
}

function stepEarlierExam(by) {
  if (isOn("compare")) earlierPane.step(by);
}

function stepEye(by) {
  const strips = $$(".strip:has(button)", currentPane.strips);
  const place = (strips.indexOf(currentPane.chosen?.parentNode) + by) % strips.length;
  const strip = strips.at(place);
  if (strip) currentPane.show($("button", strip));
}

function showMontage() {
  if (currentPane.chosen) currentPane.show($(".montage", currentPane.chosen.parentNode));
}

function redrawPanes() {
  currentPane.show(currentPane.chosen);
  earlierPane.show(earlierPane.chosen);
}

// Makes a button of the toolbar a switch, which calls `onChange` whenever it is pressed or released.
function makeSwitch(action, onChange) {
  buttonFor(action)?.addEventListener("click", (event) => {
    event.currentTarget.ariaPressed = !isOn(action);
    onChange();
  });
}

currentPane.onChoose = showCounterpart;
for (const figure of $$(".panes figure")) listenToPointers(figure);
$(".viewer .tools").addEventListener("input", applyView);
makeSwitch("red-free", applyView);
makeSwitch("overlay", redrawPanes);
makeSwitch("compare", updateComparison);
$("#compared")?.addEventListener("change", ({ target }) => {
  target.blur();
  buttonFor("compare").ariaPressed = true;
  updateComparison();
});
buttonFor("reset-view").addEventListener("click", resetView);

// These are the viewer's actions that have a key and no button.
export const viewerActions = {
  "next-image": () => currentPane.step(1),
  "previous-image": () => currentPane.step(-1),
  "next-eye": () => stepEye(1),
  "previous-eye": () => stepEye(-1),
  "next-earlier-image": () => stepEarlierExam(1),
  "previous-earlier-image": () => stepEarlierExam(-1),
  "pan-right": () => pan(-PAN_STEP, 0),
  "pan-left": () => pan(PAN_STEP, 0),
  "pan-down": () => pan(0, -PAN_STEP),
  "pan-up": () => pan(0, PAN_STEP),
  "zoom-in": () => zoomBy(ZOOM_STEP),
  "zoom-out": () => zoomBy(1 / ZOOM_STEP),
  brighter: () => brighten(1),
  darker: () => brighten(-1),
  montage: showMontage,
};
