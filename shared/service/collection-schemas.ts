// zod's own array and record go on after a bad element, and keep over a kilobyte for each. These stop at the first.
import * as z from 'zod';

export function arrayOf<T extends z.ZodType>(element: T): z.ZodType<z.output<T>[], z.input<T>[]> {
  return z
    .custom<z.input<T>[]>(Array.isArray, 'Invalid input: expected array')
    .transform((items, context) => {
      const parsed: z.output<T>[] = [];
      for (const item of items) {
        const result = element.safeParse(item);
        if (!result.success) return refuse(context, parsed.length, result.error);
        parsed.push(result.data);
      }
      return parsed;
    });
}

export function recordOf<T extends z.ZodType>(
  value: T,
): z.ZodType<Record<string, z.output<T>>, Record<string, z.input<T>>> {
  const isRecord = (input: unknown): boolean => input instanceof Object && !Array.isArray(input);
  return z
    .custom<Record<string, z.input<T>>>(isRecord, 'Invalid input: expected object')
    .transform((record, context) => {
      const parsed: [string, z.output<T>][] = [];
      for (const key of Object.keys(record)) {
        const result = value.safeParse(record[key]);
        if (!result.success) return refuse(context, key, result.error);
        parsed.push([key, result.data]);
      }
      return Object.fromEntries(parsed);
    });
}

function refuse(context: z.RefinementCtx, place: string | number, { issues }: z.ZodError): never {
  for (const { path, message } of issues)
    context.addIssue({ code: 'custom', path: [place, ...path], message, continue: false });
  return z.NEVER;
}
