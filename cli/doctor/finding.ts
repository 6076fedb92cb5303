/** What one check found. Only `failed` makes the doctor exit with 1. */
export type Outcome =
  | { status: 'ok' | 'skipped'; detail: string }
  | { status: 'warning' | 'failed'; detail: string; fix: string };

export type Finding = { check: string } & Outcome;

export const ok = (detail: string): Outcome => ({ status: 'ok', detail });
export const skipped = (detail: string): Outcome => ({ status: 'skipped', detail });
export const warning = (detail: string, fix: string): Outcome => ({ status: 'warning', detail, fix });
export const failed = (detail: string, fix: string): Outcome => ({ status: 'failed', detail, fix });
