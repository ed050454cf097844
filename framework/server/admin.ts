import type { Admin } from '../admin/admin.ts';
import type { Assembly } from './assembly.ts';

export function attachAdmin(_assembly: Assembly): Admin {
  const missing = (): never => {
    throw new Error('The admin port is not available in this build.');
  };
  return { handle: missing, check: missing };
}
