const SILENT_MS = 5000, RETRY_MS = 2000;
const find = selector => document.querySelector(selector);
let heard = Date.now(), isGone = false, shown, waiting;

function take(update) {
  heard = Date.now() - 1000 * update.silence;
  isGone = false;
  if (update.html !== null && update.html !== shown) {
    find("main").innerHTML = shown = update.html;  // the scheduler has escaped it
  }
  judge();
}

// What only the browser can know: that nothing arrives.
function judge() {
  const badge = find(".badge"), quiet = Date.now() - heard;
  const state = isGone ? "gone" : quiet > SILENT_MS ? "silent" : "";
  document.body.className = state;
  if (!badge) return;
  if (find("#silent")) {
    find("#silent").hidden = state !== "silent";
    find("#gone").hidden = state !== "gone";
    badge.textContent = {gone: "lost", silent: "no answer"}[state] ?? badge.dataset.stage;
    const since = new Date(heard), seconds = Math.round(quiet / 1000);
    const at = seconds < 43200 ? since.toLocaleTimeString() : since.toLocaleString();
    const ago = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
    for (const time of document.querySelectorAll("time")) time.textContent = `${at} (${ago} ago)`;
  }
  document.title = `${badge.textContent} · ${find("h1").firstChild.textContent} · dtransx`;
}

// Without a socket, ask once: either the scheduler has gone, or a proxy passes no WebSocket.
async function ask() {
  const address = new URL(location);
  address.searchParams.set("part", "run");
  const update = await fetch(address).then(got => got.json()).catch(() => null);
  isGone = update === null;
  isGone ? judge() : take(update);
  setTimeout(isGone ? ask : listen, RETRY_MS);
}

function listen() {
  const server = location.origin.replace(/^http/, "ws");
  const socket = new WebSocket(`${server}${location.pathname}/updates${location.search}`);
  socket.onmessage = message => take(JSON.parse(message.data));
  socket.onopen = () => waiting?.abort();
  socket.onclose = ask;
}

// A frozen tab loses its socket, but gets the answer to a request when it wakes.
document.addEventListener("freeze", () => {
  waiting?.abort();
  waiting = new AbortController();
  fetch(`${location.pathname}/outcome${location.search}`, {signal: waiting.signal, keepalive: true})
    .then(got => got.json()).then(take).catch(() => {});
});

listen();
judge();
setInterval(judge, 1000);
