// Keeps a list's search for Back. It may hold a name, so it is in no address and does not outlast its session.
// The browser's history, which cannot be emptied, holds only a key. The words are in the tab's storage.

const session = document.body.dataset.csrf; // The sign-in page has none.

for (const key of Object.keys(sessionStorage)) {
  if (key.startsWith("search ") && !key.startsWith(`search ${session} `)) sessionStorage.removeItem(key);
}

// Each visit to a list has its own search. One opened from the navigation shows everything, and hides no urgent exam.
export function keepSearch(words) {
  const visit = history.state?.visit ?? Date.now();
  history.replaceState({ visit }, "");
  if (words) sessionStorage.setItem(`search ${session} ${visit}`, words);
  else sessionStorage.removeItem(`search ${session} ${visit}`);
}

export function keptSearch() {
  return sessionStorage.getItem(`search ${session} ${history.state?.visit}`);
}
