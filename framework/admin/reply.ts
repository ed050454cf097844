import type { Request, Response } from 'express';

/** tRPC-Go's reply: sorted keys and a final newline. */
export function succeed(res: Response, fields: object): void {
  const entries = Object.entries({ errorcode: 0, message: '', ...fields });
  entries.sort(([a], [b]) => (a < b ? -1 : 1));
  res.type('json').end(`${JSON.stringify(Object.fromEntries(entries))}\n`);
}

/** A command of tRPC-Go's that fails still answers 200, as it does there. Every other failure has a status of its own. */
export function fail(res: Response, message: string, status = 200, fields?: object): void {
  succeed(res.status(status), { ...fields, errorcode: status === 200 ? 1 : status, message });
}

/** A field of a parsed query or form, unless it is empty. */
export function field(fields: unknown, name: string): string | undefined {
  const [value] = [(fields as Record<string, unknown> | undefined)?.[name]].flat();
  return typeof value === 'string' && value !== '' ? value : undefined;
}

/** Returns what is wrong as text. The body's first character decides its form, since `curl -d` calls JSON a form. */
export function fieldsOf(req: Request, known: string[], purpose: string): Record<string, unknown> | string {
  const body = typeof req.body === 'string' ? req.body.trim() : '';
  const entries: [string, unknown][] = [...new URL(req.url, 'http://admin').searchParams];
  try {
    entries.push(
      ...(/^[{[]/.test(body) ? Object.entries(JSON.parse(body) as object) : new URLSearchParams(body)),
    );
  } catch {
    return 'The body is not valid JSON.';
  }
  const fields = new Map<string, unknown>();
  for (const [key, value] of entries) {
    // Ignoring one, such as `service`, would change more than was meant.
    if (!known.includes(key)) return `"${key}" is no field of this command.`;
    if (fields.has(key)) return `${key} is given twice, and a request ${purpose}.`;
    fields.set(key, value);
  }
  return Object.fromEntries(fields);
}
