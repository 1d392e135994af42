// The API client. The token is sent only in the Authorization header, never in a URL or a cookie.

import { describeProblem } from "./problems.js";

const TOKEN_STORAGE_KEY = "dishstream-token";
const REQUEST_TIMEOUT_SECONDS = 20;
export const UPLOAD_TIMEOUT_SECONDS = 180;

export class ApiError extends Error {
  /** A `status` of 0 means that no response was received. */
  constructor(status, message, isTimeout = false) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
    this.status = status;
    this.isTimeout = isTimeout;
  }
}

export const tokenStore = {
  get: () => sessionStorage.getItem(TOKEN_STORAGE_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_STORAGE_KEY, value),
  clear: () => sessionStorage.removeItem(TOKEN_STORAGE_KEY),
};

/** Returns the response body as `bodyType`, which is "json" or "blob". The timeout covers the whole body. */
export async function sendRequest(
  path,
  { headers, bodyType = "json", timeoutSeconds = REQUEST_TIMEOUT_SECONDS, ...options } = {},
) {
  const authorization = tokenStore.get() ? { Authorization: `Bearer ${tokenStore.get()}` } : {};
  const signal = AbortSignal.timeout(timeoutSeconds * 1000);
  let response;
  try {
    response = await fetch(path, { ...options, signal, headers: { ...authorization, ...headers } });
    if (response.ok) return response.status === 204 ? null : await response[bodyType]();
  } catch {
    throw new ApiError(
      0,
      signal.aborted ? `the server did not respond within ${timeoutSeconds} s` : "the server is unreachable",
      signal.aborted,
    );
  }
  const problem = await response
    .json()
    .catch(() => ({ detail: `the server returned status ${response.status}` }));
  throw new ApiError(response.status, describeProblem(problem.records?.[0] ?? problem));
}

export const getJson = (path) => sendRequest(path);

export const postJson = (path, body, method = "POST") =>
  sendRequest(path, { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });

/** Appends the non-empty values of `parameters` to `path`. An array repeats its parameter. */
export function appendQuery(path, parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value ? [[name, value]] : [])),
  );
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

/**
 * Runs `task` every `intervalSeconds` while `isActive()` is true and the tab is visible. Runs never overlap.
 * `onResult` receives each run's error, or null. Returns a function that requests an immediate run.
 */
export function startPolling(intervalSeconds, isActive, task, onResult) {
  let interruptSleep = () => {};
  let isRunRequested = false;
  const requestRun = () => {
    isRunRequested = true;
    interruptSleep();
  };
  (async () => {
    for (;;) {
      isRunRequested = false;
      if (isActive() && !document.hidden) await task().then(() => onResult(null), onResult);
      if (!isRunRequested)
        await new Promise((resolve) => setTimeout((interruptSleep = resolve), intervalSeconds * 1000));
    }
  })();
  for (const eventName of ["visibilitychange", "pagechange", "tokenchange", "datachange"])
    document.addEventListener(eventName, requestRun);
  return requestRun;
}

/** Makes every active poller run at once. Call it after a write. */
export const notifyDataChange = () => document.dispatchEvent(new Event("datachange"));

/** Returns the message for a panel, or null for an outage or status 401, which the page's banner reports. */
export const getPanelError = (error) =>
  error && (error.isTimeout || ![0, 401].includes(error.status)) ? error.message : null;
