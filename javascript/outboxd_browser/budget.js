// The time and attempt limits of a call.

const DEFAULT_BUDGET = {
  deadlineMs: 30_000,
  attempts: 10,
  attemptTimeoutMs: 10_000,
  backoffBaseMs: 250,
  backoffCapMs: 4_000,
  retryWindowMs: 6 * 86_400_000, // A day less than the server's, to allow for clock skew.
};

const MAX_TIMER_MS = 2 ** 31 - 1;

/** Check the caller's settings, and fill in the defaults. */
export function fullBudget(budget = {}) {
  for (const [name, value] of Object.entries(budget)) {
    if (!(name in DEFAULT_BUDGET)) throw new TypeError(`budget.${name}: no such setting.`);
    if (!Number.isFinite(value) || value <= 0) throw new RangeError(`budget.${name} must be a positive number.`);
  }
  return { ...DEFAULT_BUDGET, ...budget };
}

/** Return the result of `work`, or undefined after `ms` or once `signal` aborts. `work` is given an abort signal. */
export async function withTimeout(ms, signal, work) {
  if (signal?.aborted) return undefined;
  const controller = new AbortController();
  const stop = () => controller.abort();
  const stopped = new Promise((resolve) => controller.signal.addEventListener("abort", () => resolve(undefined)));
  const timer = setTimeout(stop, Math.min(Math.ceil(ms), MAX_TIMER_MS));
  signal?.addEventListener("abort", stop);
  try {
    return await Promise.race([stopped, work(controller.signal)]);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", stop);
  }
}
