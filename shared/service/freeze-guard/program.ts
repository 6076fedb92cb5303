/** The freeze guard's name among the built files. */
export const FREEZE_GUARD_PROGRAM = 'freeze-guard';
