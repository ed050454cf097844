// `node --import mcp-berth/register main.ts` runs a program of your own as `berth` runs modules.
import { installLoader } from './install.ts';

await installLoader();
