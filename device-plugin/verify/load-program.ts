/** The load's name among the built files. */
export const LOAD_PROGRAM = 'verify-load';
