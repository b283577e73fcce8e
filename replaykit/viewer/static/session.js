// What this tab remembers over a reload, and has no place in an address: edits, and how far a list was scrolled.

const fallback = new Map(); // A report in a sandboxed frame has no storage, and a storage may be full.

export function recall(key) {
  try {
    return fallback.get(key) ?? JSON.parse(sessionStorage.getItem(`replaykit ${key}`));
  } catch {
    return null;
  }
}

export function remember(key, value) {
  fallback.set(key, value);
  try {
    sessionStorage.setItem(`replaykit ${key}`, JSON.stringify(value));
  } catch {
    // It lasts until the page is left.
  }
}
