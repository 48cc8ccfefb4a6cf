// Connects the proxy, the list and the open request.

import { readAddress, writeAddress } from "./address.js";
import { showOutOfReach, showRequest } from "./detail.js";
import { button, byId, element, fill, placeholder } from "./dom.js";
import { connectFilters, showFilters } from "./filters.js";
import { RequestList } from "./list.js";
import { Refusal, fetchUpdate, token } from "./server.js";

const POLL_MS = 400;
const RETRY_MS = 2000;
const WHAT_TO_OPEN =
  "Open the inspector's whole address, which ssefix printed at its latest start." +
  " It ends in #token=…, and each start has a new one.";

const list = new RequestList();
const main = byId("detail");
/**
 * The open request, as it was when it was drawn.
 * @type {Row | undefined}
 */
let shownRow;
let shownNumber = -1;
let hasBeenLive = false;

function followAddress() {
  if (readAddress("token") !== token) {
    location.reload();
    return;
  }
  const number = Number(readAddress("request")) || 0;
  showFilters();
  list.followAddress(number);
  showSelection(number);
}

/**
 * An open request is drawn again only when it ends, so that it holds still.
 * @param {number} number
 */
function showSelection(number) {
  const row = list.rows.get(number);
  const isSame = number === shownNumber;
  if (isSame && shownRow && (!row || row.outcome === "unknown")) {
    shownRow = row ?? { ...shownRow, outcome: "gone" };
    showOutOfReach(main, shownRow);
    return;
  }
  if (isSame && row?.outcome === shownRow?.outcome) {
    return;
  }
  const wasOpen = shownNumber > 0;
  shownNumber = number;
  shownRow = row;
  document.body.classList.toggle("is-open", number > 0);
  if (row) {
    showRequest(main, row);
  } else {
    showNoRequest(number);
  }

  if (wasOpen && !number) {
    list.focus();
  } else if (number && !byId("requests").checkVisibility()) {
    main.focus(); // in a narrow window it has taken the list's place
  }
}

/** @param {number} number */
function showNoRequest(number) {
  if (!number) {
    const purpose = "See what the server sent, beside what the client got.";
    fill(main, element("div.empty", placeholder("Choose a request", purpose)));
    return;
  }
  const back = button("button.back", () => writeAddress("request", ""), "← Requests");
  const note = placeholder("This request is no longer kept", "Newer ones have taken its place.");
  fill(main, back, element("div.empty", note));
}

/**
 * @param {"live" | "lost" | "locked"} state
 * @param {string} label
 * @param {string} notice
 */
function showConnection(state, label, notice = "") {
  const connection = byId("connection");
  if (connection.textContent === label && byId("notice").textContent === notice) {
    return; // a screen reader would say it again
  }
  connection.className = state;
  connection.textContent = label;
  byId("notice").hidden = !notice;
  byId("notice").textContent = notice;
  document.body.classList.toggle("is-locked", state === "locked");
}

function showLocked() {
  list.clear();
  if (hasBeenLive) {
    showConnection(
      "locked",
      "Restarted",
      `ssefix has restarted, and its earlier requests are gone. ${WHAT_TO_OPEN}`,
    );
  } else if (token) {
    showConnection(
      "locked",
      "Locked",
      `This token is not the present one; ssefix may have restarted. ${WHAT_TO_OPEN}`,
    );
  } else {
    showConnection("locked", "Locked", `This page needs a token. ${WHAT_TO_OPEN}`);
  }
}

/** @param {unknown} error */
function showLost(error) {
  const isTurnedOff = error instanceof Refusal && error.status === 404;
  const notice = isTurnedOff ? error.message : "The proxy does not answer. Trying again…";
  showConnection("lost", "Disconnected", notice);
  list.noteDisconnect();
  if (hasBeenLive) {
    followAddress();
  }
}

/** @param {number} milliseconds */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

async function poll() {
  let endedCount = 0;
  while (true) {
    let update;
    try {
      update = await fetchUpdate(endedCount);
    } catch (error) {
      if (error instanceof Refusal && error.status === 403) {
        showLocked();
        return;
      }
      showLost(error);
      await sleep(RETRY_MS);
      continue;
    }
    endedCount = update.ended_count;
    list.update(update);
    showConnection("live", "Live");
    if (hasBeenLive) {
      showSelection(shownNumber);
    } else {
      hasBeenLive = true;
      followAddress();
    }
    await sleep(POLL_MS);
  }
}

addEventListener("hashchange", followAddress);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    writeAddress("request", "");
  }
});
connectFilters();
poll();
