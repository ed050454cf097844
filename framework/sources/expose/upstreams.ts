import { exposesUpstream } from '../../service/generation.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { NamedSource, type BuiltInSource } from '../../service/source.ts';
import type { LaunchMode } from '../classes/launch.ts';
import type { UpstreamSource } from '../upstream/upstream-source.ts';

/**
 * The source behind the entries of `mcp.expose` whose backends are MCP servers. It is apart from that of the others, so
 * that a changed list makes none of their tools again. Every service has it, since a reload may bring such an entry.
 */
export function exposedUpstreams(service: HostedService, mode: LaunchMode): NamedSource {
  let source: UpstreamSource | undefined;
  let changed: (() => Promise<boolean>) | undefined;
  const stop = (): void => {
    changed = undefined;
    source?.follow();
  };
  const instance: BuiltInSource = {
    changesUnder: (reading, name) =>
      exposesUpstream(reading) && (name === undefined || (source?.mayBring(name, reading) ?? true)),
    async load(host, reading) {
      if (source === undefined && !exposesUpstream(reading!)) return [];
      const { UpstreamSource } = await import('../upstream/upstream-source.ts');
      source ??= new UpstreamSource(service, mode === 'inspect' || mode === 'test', () => changed);
      return source.load(host, reading!);
    },
    personalUnder: (reading) => source?.personalUnder(reading) ?? [],
    watch: (given) => (changed = given),
    serving: () => source?.shareNames(),
    reloaded() {
      source?.follow();
      source?.shareNames();
    },
    drain: stop,
    close: stop,
  };
  return new NamedSource('upstreams', () => instance);
}
