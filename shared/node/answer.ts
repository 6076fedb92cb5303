/** Something that was found out about the node. */
export interface Answer<T> {
  readonly value: T;
  /** What showed it, or why the value is missing: a clause for doctor and the log. */
  readonly evidence: string;
}
