import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { defineSource } from 'mcp-berth';

// A tool for each entry of a JSON file such as { "greeting": "Hello!" }. Name the file in settings.macros.
export const macros = defineSource('macros', () => {
  let timer: NodeJS.Timeout | undefined;
  let path = '';
  let loaded = '';
  return {
    async load({ config, directory }) {
      path = resolve(directory, String(config.settings['macros']));
      loaded = await readFile(path, 'utf8');
      return Object.entries(JSON.parse(loaded) as Record<string, string>).map(([name, text]) => ({
        kind: 'tool',
        name,
        description: `Returns the text of the macro ${name}`,
        run: () => text,
      }));
    },
    watch(changed) {
      const poll = async (): Promise<unknown> => (await readFile(path, 'utf8')) !== loaded && changed();
      timer = setInterval(() => void poll().catch(() => undefined), 500);
    },
    close: () => clearInterval(timer),
  };
});
