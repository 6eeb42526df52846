// Sends the chosen files one by one, and tries each again for as long as the link is down.

import { $, $$, ask } from "./room.js";

const control = $("#upload");
const MOST_FILES = Number(control.dataset.mostFiles);
const MAX_BYTES = Number(control.dataset.maxBytes);
const RETRY_MS = 2000;
const SILENCE_MS = 150_000; // Longer than the server may take over one file.
const REFUSALS = ["refused", "other-infant", "undated"];
const DATED_BY = { exif: ", by the camera's clock", file: ", by the file dates, which copying can reset" };

const pathOf = (file) => file.webkitRelativePath || file.name;
const names = new WeakMap();
const nameOf = (file) => names.get(file);
const inWords = (number) => `${number} ${number === 1 ? "file" : "files"}`;

// The server knows a missing file by its name, and a tablet may call every photograph "image.jpg".
function nameEach(files) {
  const used = new Set();
  for (const file of files) {
    let name = pathOf(file);
    for (let copy = 2; used.has(name); copy++) name = pathOf(file).replace(/(\.[^./]*)?$/, ` (${copy})$1`);
    used.add(name);
    names.set(file, name);
  }
}

function say(text, tone = "") {
  Object.assign($(".message", control), { textContent: text, className: `message ${tone}`, hidden: false });
}

// The status and the JSON of the answer. The status is 0 if the link drops, or nothing moves on it for too long.
function post(body) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    let silence;
    function keepWaiting() {
      clearTimeout(silence);
      silence = setTimeout(() => request.abort(), SILENCE_MS);
    }
    request.open("POST", control.dataset.url);
    request.setRequestHeader("X-CSRF-Token", document.body.dataset.csrf);
    request.responseType = "json";
    request.upload.onprogress = keepWaiting;
    request.onloadend = () => {
      clearTimeout(silence);
      resolve({ status: request.status, answer: request.response });
    };
    keepWaiting();
    request.send(body);
  });
}

// What became of one file. The server counts those `toFollow` as lost until they come, in case this page is closed.
async function send(file, toFollow, outcomes) {
  if (file.size > MAX_BYTES) return { outcome: "refused", why: `it is larger than ${MAX_BYTES / 2 ** 20} MiB` };
  const content = await file.arrayBuffer().catch(() => null);
  if (!content) return { outcome: "refused", why: "this device cannot read it" };
  const body = new FormData();
  body.append("on", $("[name=on]", control).value);
  for (const other of toFollow) body.append("to_follow", nameOf(other));
  for (const exam of new Set([...outcomes.values()].map(({ exam }) => exam))) if (exam) body.append("earlier_exam", exam);
  body.append("modified", new Date(file.lastModified).toISOString());
  body.append("files", new Blob([content]), nameOf(file));
  for (;;) {
    const { status, answer } = await post(body);
    if (answer?.files) return { ...answer.files[0], isCounted: Boolean(answer.exam) };
    if (status === 413 || status === 500) return { outcome: "refused", why: answer?.detail ?? "the server refuses its size" };
    if (status >= 400 && status < 500 && status !== 408 && (answer || status !== 400)) {
      throw new Error(answer?.detail ?? `The server answered ${status}.`);
    }
    say(`${answer?.detail ?? "The link has dropped."} Keep this page open: it tries again.`);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    await ask("/session");
  }
}

async function isDicom(file) {
  return (await file.slice(128, 132).text().catch(() => "")) === "DICM";
}

// A file that has only the date of its copy must not begin today's exam before the others have shown their day.
// So the oldest go first, and among those of one day the JPEGs, which their camera may have dated.
function inOrderOfDates(files) {
  const lacksExif = (file) => Number(file.type !== "image/jpeg");
  const day = (file) => new Date(file.lastModified).setHours(0, 0, 0, 0);
  return [...files].sort((one, other) => day(one) - day(other) || lacksExif(one) - lacksExif(other));
}

// DICOM files go first, since they say whose the folder is.
async function sendAll(files, outcomes) {
  const dicom = new Set();
  for (const file of files) if (await isDicom(file)) dicom.add(file);
  const isSettled = (file) => outcomes.has(file) && !REFUSALS.includes(outcomes.get(file).outcome);
  let namesAnother = false;
  for (const file of [...dicom, ...inOrderOfDates(files).filter((each) => !dicom.has(each))]) {
    say(`Sending file ${outcomes.size + 1} of ${files.length}.`);
    if (namesAnother && !dicom.has(file)) {
      outcomes.set(file, { outcome: "other-infant", why: "it lies among files that name another infant", isCounted: true });
    } else {
      outcomes.set(file, await send(file, files.filter((each) => each !== file && !isSettled(each)), outcomes));
      namesAnother ||= outcomes.get(file).outcome === "other-infant";
    }
    $("progress", control).value = outcomes.size;
    control.dispatchEvent(new Event("uploaded", { bubbles: true }));
  }
  // A refused file that no exam has counted is sent again, so that the exam has the reason, or stops waiting for it.
  if (![...outcomes.values()].some(({ outcome }) => outcome === "stored")) return;
  for (const [file, { outcome, isCounted }] of outcomes) {
    if (REFUSALS.includes(outcome) && !isCounted) await send(file, [], outcomes);
  }
}

// Such as "Exam of 2027-01-04, by the camera's clock: 12 files.", for each day.
function aboutDays(all) {
  const sentences = [];
  for (const day of [...new Set(all.map((file) => file.day))].filter(Boolean).sort()) {
    const files = all.filter((file) => file.day === day);
    const source = Object.keys(DATED_BY).find((each) => files.some((file) => file.dated_by === each));
    sentences.push(`Exam of ${day}${DATED_BY[source] ?? ""}: ${inWords(files.length)}.`);
  }
  if (all.some((file) => file.dated_by in DATED_BY)) sentences.push("If a day is wrong, tell the coordinator.");
  if (all.some(({ outcome }) => outcome === "undated")) {
    sentences.push("The day of some is not known: set it above, and choose the same files again.");
  }
  return sentences;
}

function showOutcomes(outcomes) {
  const all = [...outcomes.values()];
  const number = (...kinds) => all.filter(({ outcome }) => kinds.includes(outcome)).length;
  const withoutSide = all.filter((each) => each.lacks_side).length;
  const parts = [`${inWords(number("stored"))} imported`];
  if (number("repeat")) parts.push(`${number("repeat")} imported before`);
  if (number(...REFUSALS)) parts.push(`${number(...REFUSALS)} refused`);
  const sides = withoutSide ? ` No side is given for ${inWords(withoutSide)}: the round asks for it.` : "";
  const isWhole = !number(...REFUSALS) && number("stored", "repeat");
  say([`${parts.join(", ")}.`, ...aboutDays(all)].join(" ") + sides, isWhole ? "good" : "bad");
  for (const [file, { outcome, why }] of outcomes) {
    if (!why) continue;
    const isRefused = REFUSALS.includes(outcome);
    const textContent = `${nameOf(file)}: ${isRefused ? "refused" : "passed over"}, as ${why}`;
    const line = Object.assign(document.createElement("li"), { textContent, className: isRefused ? "urgent" : "quiet" });
    $("ul", control).append(line);
  }
}

async function upload(input) {
  const files = [...input.files].sort((one, other) => pathOf(one).localeCompare(pathOf(other), "en", { numeric: true }));
  $("ul", control).replaceChildren();
  if (!files.length || files.length > MOST_FILES) {
    say(`Nothing was sent. Choose from 1 to ${MOST_FILES} files: these are ${files.length}.`, "bad");
    input.value = "";
    return;
  }
  nameEach(files);
  const outcomes = new Map();
  Object.assign($("progress", control), { max: files.length, value: 0, hidden: false });
  $("fieldset", control).disabled = true;
  try {
    await sendAll(files, outcomes);
    showOutcomes(outcomes);
  } catch (error) {
    say(`The upload has stopped after ${inWords(outcomes.size)} of ${files.length}. ${error.message}`, "bad");
  } finally {
    $("fieldset", control).disabled = false;
    input.value = ""; // So that the same folder can be chosen again.
  }
}

for (const input of $$("[type=file]", control)) input.addEventListener("change", () => upload(input));
addEventListener("beforeunload", (event) => {
  if ($("fieldset", control).disabled) event.preventDefault();
});
