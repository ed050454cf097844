// The names of the MCP Apps extension, and what its messages say.
import { isObject } from '../../codec/json.ts';

export const APPS = 'io.modelcontextprotocol/ui';
export const VIEW_TYPE = 'text/html;profile=mcp-app';

/** What either side puts in `capabilities.extensions`. */
export const APPS_EXTENSION = { [APPS]: { mimeTypes: [VIEW_TYPE] } };

/** Whether capabilities declare the extension, and do not rule out HTML views. */
export function declaresApps({ extensions }: Readonly<Record<string, unknown>>): boolean {
  const declared = isObject(extensions) ? extensions[APPS] : undefined;
  if (!isObject(declared)) return false;
  const { mimeTypes = [VIEW_TYPE] } = declared;
  return Array.isArray(mimeTypes) && mimeTypes.some(isViewType);
}

const isViewType = (type: unknown): boolean =>
  typeof type === 'string' && type.replace(/[\s"]/g, '').toLowerCase() === VIEW_TYPE;

/** The `ui` member of a tool's or a resource's `_meta`. */
export function uiOf(meta: unknown): Record<string, unknown> | undefined {
  return isObject(meta) && isObject(meta['ui']) ? meta['ui'] : undefined;
}

/** Whether a tool with this `_meta` is kept from the model. */
export function isAppOnly(meta: unknown): boolean {
  const visibility = uiOf(meta)?.['visibility'];
  return Array.isArray(visibility) && !visibility.includes('model');
}
