// The server renders all HTML. This script refreshes the live regions, and sends user actions to the REST API.
"use strict";

const ACTIVE_POLL_INTERVAL_MS = 1500;
const IDLE_POLL_INTERVAL_MS = 10000;
const PLAN_DEBOUNCE_MS = 400;

const getElement = (id) => document.getElementById(id);

const userInput = getElement("user");
userInput.value = localStorage.getItem("user") ?? "";
userInput.addEventListener("input", () => localStorage.setItem("user", userInput.value));

function showError(text) {
  getElement("error").textContent = text;
  getElement("error").hidden = !text;
}

// Returns the response on success, and otherwise {error, status}.
async function postRequest(path, body, headers = {}) {
  try {
    headers["Headway-User"] = encodeURIComponent(userInput.value.trim());
    // A relative URL would inherit any credentials in the page's URL, which fetch rejects.
    const response = await fetch(location.origin + path, { method: "POST", body, headers });
    return response.ok ? response : { error: (await response.json()).detail, status: response.status };
  } catch {
    return { error: "The server is not responding. Retry the request." };
  }
}

// Live regions

const liveRegions = [...document.querySelectorAll("[data-live]")];
const renderedHtml = new Map(liveRegions.map((region) => [region.id, region.outerHTML]));
let refreshTimer;
let refreshCount = 0;

function replaceRegion(region) {
  if (renderedHtml.get(region.id) === region.outerHTML) return;
  renderedHtml.set(region.id, region.outerHTML);
  const focusedId = document.activeElement.id;
  const scrollContainers = [...getElement(region.id).querySelectorAll(".scroll[id]")];
  const scrollPositions = scrollContainers.map((element) => [element.id, element.scrollLeft, element.scrollTop]);
  getElement(region.id).replaceWith(region);
  for (const [id, left, top] of scrollPositions) getElement(id)?.scrollTo(left, top);
  if (focusedId) getElement(focusedId)?.focus({ preventScroll: true });
}

async function refreshPage() {
  clearTimeout(refreshTimer);
  const [refreshId, startTime] = [++refreshCount, performance.now()];
  if (!document.hidden) {
    try {
      const response = await fetch(location.origin + location.pathname + location.search);
      if (response.status === 404) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (refreshId !== refreshCount) return;
      page.querySelectorAll("[data-live]").forEach(replaceRegion);
      getElement("offline").hidden = response.ok;
    } catch {
      getElement("offline").hidden = false;
    }
  }
  scheduleRefresh(performance.now() - startTime);
}

// Polling competes with training for CPU, so the interval grows with the page's response time.
function scheduleRefresh(elapsedMs) {
  const intervalMs = document.querySelector("[data-changing]") ? ACTIVE_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS;
  refreshTimer = setTimeout(refreshPage, Math.max(intervalMs, 10 * elapsedMs));
}

if (renderedHtml.size) {
  scheduleRefresh(0);
  document.addEventListener("visibilitychange", refreshPage);
}

// Cancel, resume and extend

async function sendAction(path, body) {
  let response = await postRequest(path, body);
  if (response.status === 403 && confirm("This sweep belongs to another user. Continue?")) {
    response = await postRequest(`${path}?force=true`, body);
  }
  showError(response.error ?? "");
  refreshPage();
  return response.ok;
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("button[data-post]")) sendAction(target.dataset.post);
});

document.querySelector("form[data-post]")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await sendAction(event.target.dataset.post, getElement("extension").value)) event.target.reset();
});

// New sweep form

if (getElement("new")) {
  const [preset, spec, plan] = ["preset", "spec", "plan"].map(getElement);
  let [idempotencyKey, debounceTimer, isPlanning, presetSpec] = [];

  async function showPlan() {
    if (isPlanning) return;
    const text = spec.value;
    isPlanning = true;
    const response = await postRequest("/new/plan", text);
    const html = response.ok ? await response.text() : "";
    isPlanning = false;
    if (spec.value !== text) return showPlan();
    plan.innerHTML = html;
    plan.ariaBusy = "false";
    showError(response.error ?? "");
  }

  function handleSpecEdit() {
    idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-"); // makes a repeated submission idempotent
    plan.ariaBusy = "true";
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(showPlan, PLAN_DEBOUNCE_MS);
  }

  function loadPreset() {
    if (spec.value && spec.value !== presetSpec && !confirm("Discard the edited spec?")) return;
    presetSpec = spec.value = preset.selectedOptions[0].dataset.spec;
    handleSpecEdit();
  }

  preset.addEventListener("change", loadPreset);
  spec.addEventListener("input", handleSpecEdit);
  addEventListener("pageshow", () => (spec.value ? handleSpecEdit() : loadPreset()));
  getElement("new").addEventListener("submit", async (event) => {
    event.preventDefault();
    event.submitter.ariaBusy = "true";
    const response = await postRequest("/v1/sweeps", spec.value, { "Idempotency-Key": idempotencyKey });
    event.submitter.ariaBusy = "false";
    if (response.ok) location.assign(`${location.origin}/sweeps/${(await response.json()).id}`);
    else showError(response.error);
  });
}
