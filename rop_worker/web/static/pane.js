// Shows one exam's photographs, one at a time, above their thumbnails.

import { buttonFor } from "./keys.js";
import { $, $$ } from "./room.js";

const loaded = new Map(); // Nothing is cached by the browser, so the page holds its own pictures.
const MOST_LOADED = 40;

// Whether the toolbar's switch for this action is pressed.
export const isOn = (action) => buttonFor(action)?.ariaPressed === "true";

async function canDecode(image) {
  try {
    await image.decode();
    return true;
  } catch {
    return false;
  }
}

async function fetchPicture(url) {
  const image = new Image();
  image.src = url;
  if (await canDecode(image)) return image;
  loaded.delete(url); // It is tried again when it is next chosen.
  return null;
}

// Returns a promise of the picture at this address, or of null if it cannot be shown.
function load(url) {
  if (!loaded.has(url)) {
    loaded.set(url, fetchPicture(url));
    if (loaded.size > MOST_LOADED) {
      const [oldest] = loaded.keys();
      loaded.delete(oldest);
    }
  }
  return loaded.get(url);
}

export class Pane {
  chosen; // The thumbnail of the image on show.
  onChoose; // If set, it is called with each newly chosen thumbnail.
  onSeen; // If set, it is called with a thumbnail once its image is on show, or has proved impossible to show.
  #latestRequest = 0;

  constructor(name) {
    this.figure = $(`#${name}`);
    this.strips = $(`#${name}-strips`);
    this.strips?.addEventListener("click", (event) => this.show(event.target.closest("button")));
  }

  get thumbnails() {
    return $$("button", this.strips);
  }

  // Moves forwards or backwards through the images, and wraps round at either end.
  step(by) {
    const all = this.thumbnails;
    const place = (all.indexOf(this.chosen) + by) % all.length;
    this.show(all.at(place));
  }

  // The preview shows at once, and the original takes its place when it has come.
  async show(thumbnail) {
    if (!thumbnail) return;
    this.#latestRequest += 1;
    const request = this.#latestRequest;
    this.#choose(thumbnail);
    this.#draw(null, "loading");

    const { full, marked } = thumbnail.dataset;
    const url = isOn("overlay") && marked ? marked : full;
    const loadingOriginal = load(url);
    const preview = await this.#previewOf(thumbnail);
    if (request !== this.#latestRequest) return;
    if (preview) this.#draw(preview, "preview");

    const original = await loadingOriginal;
    if (request !== this.#latestRequest) return;
    if (original) this.#draw(original, `${original.naturalWidth} × ${original.naturalHeight}`);
    else if (preview) this.#draw(preview, "preview only: the original cannot be shown", { hasFailed: true });
    else this.#draw(null, "it cannot be shown here", { hasFailed: true });
    this.#loadAhead(thumbnail);
  }

  #choose(thumbnail) {
    const isAnother = thumbnail !== this.chosen;
    this.chosen?.removeAttribute("aria-current");
    this.chosen = thumbnail;
    thumbnail.ariaCurrent = "true";
    const strip = thumbnail.parentNode;
    strip.scrollLeft = thumbnail.offsetLeft - strip.clientWidth / 2;
    if (isAnother) this.onChoose?.(thumbnail);
  }

  async #previewOf(thumbnail) {
    const preview = $("img", thumbnail);
    if (!preview) return null;
    preview.loading = "eager";
    return (await canDecode(preview)) ? preview : null;
  }

  // The next image and the montages wait until the chosen one has come, since the server draws one at a time.
  #loadAhead(thumbnail) {
    const following = this.thumbnails[this.thumbnails.indexOf(thumbnail) + 1];
    if (following) load(following.dataset.full);
    for (const montage of $$("[data-src]:not([src])", this.strips)) montage.src = montage.dataset.src;
  }

  #draw(image, state, { hasFailed = false } = {}) {
    const canvas = $("canvas", this.figure);
    canvas.width = image?.naturalWidth || 1;
    canvas.height = image?.naturalHeight || 1;
    if (image) canvas.getContext("2d").drawImage(image, 0, 0);

    const marks = $(".marks", this.figure);
    const overlay = $("template", this.chosen);
    marks.replaceChildren();
    if (image && overlay && isOn("overlay")) marks.append(overlay.content.cloneNode(true));

    const { finding, file } = this.chosen.dataset;
    $("figcaption span", this.figure).textContent = [this.chosen.ariaLabel, finding, state].filter(Boolean).join(" · ");
    const download = $("figcaption a", this.figure);
    download.hidden = !(hasFailed && file);
    download.href = file ?? "";
    if (image || hasFailed) this.onSeen?.(this.chosen);
  }
}
