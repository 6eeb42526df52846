// Sends the chosen files one by one, and tries each again for as long as the link is down.

import { $, $$, ask } from "./room.js";

const control = $("#upload");
const MOST_FILES = Number(control.dataset.mostFiles);
const MAX_BYTES = Number(control.dataset.maxBytes);
const RETRY_MS = 2000;
const SILENCE_MS = 150_000; // This is longer than the server may take over one file.
const REFUSALS = ["refused", "other-infant", "undated"];
const DATED_BY = { exif: ", by the camera's clock", file: ", by the file dates, which copying can reset" };

const pathOf = (file) => file.webkitRelativePath || file.name;
const names = new WeakMap();
const nameOf = (file) => names.get(file);
const countFiles = (number) => (number === 1 ? "1 file" : `${number} files`);
const isRefused = (result) => REFUSALS.includes(result.outcome);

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
  const message = $(".message", control);
  message.textContent = text;
  message.className = `message ${tone}`;
  message.hidden = false;
}

// Returns the answer's status and JSON. The status is 0 if the link drops, or nothing moves on it for too long.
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

// The server counts the files `toFollow` as lost until they come, in case this page is closed.
function bodyFor(file, content, toFollow, results) {
  const body = new FormData();
  body.append("on", $("[name=on]", control).value);
  for (const other of toFollow) body.append("to_follow", nameOf(other));
  const exams = [...results.values()].map((result) => result.exam).filter(Boolean);
  for (const exam of new Set(exams)) body.append("earlier_exam", exam);
  body.append("modified", new Date(file.lastModified).toISOString());
  body.append("files", new Blob([content]), nameOf(file));
  return body;
}

// Whether the server refuses the request itself, so that no further file would fare better.
// A timeout (408), or a 400 that is not in our server's JSON, means only that the link failed on the way.
function endsTheUpload(status, answer) {
  if (status === 408) return false;
  if (status === 400) return Boolean(answer);
  return status > 400 && status < 500;
}

// Sends one file, and returns what became of it. `results` holds the same for the files that went before.
async function send(file, toFollow, results) {
  if (file.size > MAX_BYTES) return { outcome: "refused", why: `it is larger than ${MAX_BYTES / 2 ** 20} MiB` };
  const content = await file.arrayBuffer().catch(() => null);
  if (!content) return { outcome: "refused", why: "this device cannot read it" };
  const body = bodyFor(file, content, toFollow, results);
  while (true) {
    const { status, answer } = await post(body);
    if (answer?.files) return { ...answer.files[0], isCounted: Boolean(answer.exam) };
    if (status === 413 || status === 500) {
      return { outcome: "refused", why: answer?.detail ?? "the server refuses its size" };
    }
    if (endsTheUpload(status, answer)) throw new Error(answer?.detail ?? `The server answered ${status}.`);
    say(`${answer?.detail ?? "The link has dropped."} Keep this page open: it tries again.`);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    await ask("/session");
  }
}

// A DICOM file has these four letters after its preamble of 128 bytes.
async function isDicom(file) {
  const prefix = file.slice(128, 132);
  const text = await prefix.text().catch(() => "");
  return text === "DICM";
}

// A file that has only the date of its copy must not begin today's exam before the others have shown their day.
// So the oldest go first, and among those of one day the JPEGs, which their camera may have dated.
function inOrderOfDates(files) {
  const lacksExif = (file) => Number(file.type !== "image/jpeg");
  const day = (file) => new Date(file.lastModified).setHours(0, 0, 0, 0);
  return [...files].sort((one, other) => day(one) - day(other) || lacksExif(one) - lacksExif(other));
}

// Fills `results` with what became of each file. DICOM files go first, since they say whose the folder is.
async function sendAll(files, results) {
  const dicom = new Set();
  for (const file of files) {
    if (await isDicom(file)) dicom.add(file);
  }
  const photographs = inOrderOfDates(files).filter((file) => !dicom.has(file));
  const isSettled = (file) => results.has(file) && !isRefused(results.get(file));
  let namesAnotherInfant = false;
  for (const file of [...dicom, ...photographs]) {
    say(`Sending file ${results.size + 1} of ${files.length}.`);
    if (namesAnotherInfant && !dicom.has(file)) {
      const why = "it lies among files that name another infant";
      results.set(file, { outcome: "other-infant", why, isCounted: true });
    } else {
      const toFollow = files.filter((each) => each !== file && !isSettled(each));
      const result = await send(file, toFollow, results);
      results.set(file, result);
      if (result.outcome === "other-infant") namesAnotherInfant = true;
    }
    $("progress", control).value = results.size;
  }
  await resendUncounted(results);
}

// A refused file that no exam has counted is sent again, so that the exam has the reason, or stops waiting for it.
async function resendUncounted(results) {
  const hasExam = [...results.values()].some((result) => result.outcome === "stored");
  if (!hasExam) return;
  for (const [file, result] of results) {
    if (isRefused(result) && !result.isCounted) await send(file, [], results);
  }
}

// Returns a sentence for each day, such as "Exam of 2027-01-04, by the camera's clock: 12 files."
function aboutDays(all) {
  const sentences = [];
  const days = new Set(all.map((file) => file.day).filter(Boolean));
  for (const day of [...days].sort()) {
    const files = all.filter((file) => file.day === day);
    const source = Object.keys(DATED_BY).find((each) => files.some((file) => file.dated_by === each));
    sentences.push(`Exam of ${day}${DATED_BY[source] ?? ""}: ${countFiles(files.length)}.`);
  }
  if (all.some((file) => file.dated_by in DATED_BY)) sentences.push("If a day is wrong, tell the coordinator.");
  if (all.some(({ outcome }) => outcome === "undated")) {
    sentences.push("The day of some is not known: set it above, and choose the same files again.");
  }
  return sentences;
}

function showSummary(all) {
  const stored = all.filter((result) => result.outcome === "stored").length;
  const repeated = all.filter((result) => result.outcome === "repeat").length;
  const refused = all.filter(isRefused).length;
  const withoutSide = all.filter((result) => result.lacks_side).length;

  const counts = [`${countFiles(stored)} imported`];
  if (repeated) counts.push(`${repeated} imported before`);
  if (refused) counts.push(`${refused} refused`);
  const sentences = [`${counts.join(", ")}.`, ...aboutDays(all)];
  if (withoutSide) sentences.push(`No side is given for ${countFiles(withoutSide)}: the round asks for it.`);
  const isWhole = refused === 0 && stored + repeated > 0;
  say(sentences.join(" "), isWhole ? "good" : "bad");
}

function listFilesLeftOut(results) {
  for (const [file, result] of results) {
    if (!result.why) continue;
    const line = document.createElement("li");
    const verdict = isRefused(result) ? "refused" : "passed over";
    line.textContent = `${nameOf(file)}: ${verdict}, as ${result.why}`;
    line.className = isRefused(result) ? "urgent" : "quiet";
    $("ul", control).append(line);
  }
}

function byPath(one, other) {
  return pathOf(one).localeCompare(pathOf(other), "en", { numeric: true });
}

async function upload(input) {
  const files = [...input.files].sort(byPath);
  $("ul", control).replaceChildren();
  if (!files.length || files.length > MOST_FILES) {
    say(`Nothing was sent. Choose from 1 to ${MOST_FILES} files: these are ${files.length}.`, "bad");
    input.value = "";
    return;
  }
  nameEach(files);
  const results = new Map();
  Object.assign($("progress", control), { max: files.length, value: 0, hidden: false });
  $("fieldset", control).disabled = true;
  try {
    await sendAll(files, results);
    showSummary([...results.values()]);
    listFilesLeftOut(results);
  } catch (error) {
    say(`The upload has stopped after ${countFiles(results.size)} of ${files.length}. ${error.message}`, "bad");
  } finally {
    $("fieldset", control).disabled = false;
    input.value = ""; // Otherwise the same folder could not be chosen again.
  }
}

for (const input of $$("[type=file]", control)) input.addEventListener("change", () => upload(input));
// The browser asks before it leaves a page that is still sending.
addEventListener("beforeunload", (event) => {
  if ($("fieldset", control).disabled) event.preventDefault();
});
