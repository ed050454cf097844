// Preloaded into a server, to report which of the framework's files have run since it was last asked.
import { readFileSync } from 'node:fs';
import { Session } from 'node:inspector/promises';
import { isMainThread } from 'node:worker_threads';

if (isMainThread) {
  const session = new Session();
  session.connect();
  await session.post('Profiler.enable');
  await session.post('Profiler.startPreciseCoverage', { callCount: true });

  const report = async () => {
    const { result } = await session.post('Profiler.takePreciseCoverage');
    const files = result
      .filter(({ url }) => url.startsWith(new URL('../../../dist/', import.meta.url).href))
      .flatMap(({ url, functions }) => {
        // The build starts each file's part of a chunk with a comment that names it.
        const parts = [
          ...readFileSync(new URL(url), 'utf8').matchAll(/^\/\/ ((?:framework|node_modules)\/.*)/gm),
        ];
        return functions
          .filter(({ ranges }) => ranges[0].count > 0)
          .map(({ ranges }) => parts.findLast(({ index }) => index < ranges[0].startOffset)?.[1] ?? '');
      });
    process.send(
      [...new Set(files)].filter((file) => file.startsWith('framework/')).sort((a, b) => a.localeCompare(b)),
    );
  };
  process.on('message', () => void report());
}
