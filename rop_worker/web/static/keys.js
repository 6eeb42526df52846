// Turns a key press into the name of an action. The server's table of shortcuts, in reading/keys.py, decides which.

import { $ } from "./room.js";

const table = JSON.parse($("meta[name=shortcuts]").content);
const actionsByKey = new Map(Object.entries(table).map(([key, action]) => [key.toLowerCase(), action]));

// Returns the action of a key event, or undefined. A modifier counts only where the table lists it with that key.
export function actionOf(event) {
  const key = event.key.toLowerCase();
  if ((event.ctrlKey || event.metaKey) && actionsByKey.has(`control+${key}`)) {
    return actionsByKey.get(`control+${key}`);
  }
  if (event.shiftKey && actionsByKey.has(`shift+${key}`)) return actionsByKey.get(`shift+${key}`);
  return actionsByKey.get(key);
}

// Returns the button or link that carries out an action, or null if this page offers none.
export function buttonFor(action) {
  return $(`[data-action="${action}"]`);
}
