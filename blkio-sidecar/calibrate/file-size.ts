/** In a smaller scratch file, random requests meet and are merged. */
export const MIN_FILE_BYTES = 16 * 2 ** 20;
