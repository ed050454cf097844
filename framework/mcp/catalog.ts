import type { UriTemplate } from '@modelcontextprotocol/server';
import type { Caller } from '../call/context.ts';
import { messageOf } from '../errors/rpc-error.ts';
import type { HostedService } from '../service/hosted-service.ts';
import type { ServedMethod } from '../method/served-method.ts';
import { describe, type ListName } from './listing.ts';
import type { Revision } from './revisions.ts';
import { headerParams, type HeaderParam } from './schemas/header-params.ts';

export const MAX_URI_LENGTH = 2048;
const NON_ASCII_ESCAPES = /(?:%[89a-f][0-9a-f])+/gi;
const PORTABLE_NAME = /^[A-Za-z0-9_-]{1,64}$/;

export interface ResourceMatch {
  resource: ServedMethod<'resource'>;
  variables: Record<string, string | string[]>;
}

interface Template {
  resource: ServedMethod<'resource'>;
  path: UriTemplate;
  /** The names of `{?a,b}`, which are optional and come in any order. */
  query: string[];
}

/** The tools, resources and prompts of a service, indexed and described once. */
export class Catalog {
  readonly #tools = new Map<string, ServedMethod<'tool'>>();
  readonly #prompts = new Map<string, ServedMethod<'prompt'>>();
  /** By URI or URI template. */
  readonly #resources = new Map<string, ServedMethod<'resource'>>();
  /** Fixed resources, by the form that every spelling of their URI has. */
  readonly #fixed = new Map<string, ServedMethod<'resource'>>();
  readonly #templates: Template[] = [];
  readonly #headers = new Map<ServedMethod, HeaderParam[]>();
  readonly #members: Record<ListName, ServedMethod[]> = {
    tools: [],
    prompts: [],
    resources: [],
    resourceTemplates: [],
  };
  readonly #lists = new Map<string, { version: number; entries: readonly object[] }>();

  constructor(private readonly service: HostedService) {}

  /** Reports to the service what is wrong, and what a known client would refuse. */
  async build(): Promise<void> {
    const { methods } = this.service;
    for (const tool of methods.ofKind('tool')) this.#addTool(tool);
    for (const prompt of methods.ofKind('prompt')) {
      this.#prompts.set(prompt.name, prompt);
      this.#members.prompts.push(prompt);
    }
    for (const resource of methods.ofKind('resource')) await this.#addResource(resource);
  }

  has(list: ListName): boolean {
    return this.#members[list].length > 0;
  }

  tool(name: unknown): ServedMethod<'tool'> | undefined {
    return ifEnabled(this.#tools.get(name as string));
  }

  prompt(name: unknown): ServedMethod<'prompt'> | undefined {
    return ifEnabled(this.#prompts.get(name as string));
  }

  /** By its URI or template as declared. */
  declaredResource(uri: unknown): ServedMethod<'resource'> | undefined {
    return ifEnabled(this.#resources.get(uri as string));
  }

  resource(uri: unknown): ResourceMatch | undefined {
    if (typeof uri !== 'string' || uri.length > MAX_URI_LENGTH) return undefined;
    const exact = uri.includes('{') ? undefined : this.#resources.get(uri);
    const fixed = exact ?? this.#fixed.get(canonical(uri));
    if (fixed) return fixed.enabled ? { resource: fixed, variables: {} } : undefined;
    for (const template of this.#templates) {
      const variables = match(template, uri) ?? match(template, uri.replace(NON_ASCII_ESCAPES, decode));
      // A later, wider template must not serve what was turned off.
      if (variables)
        return template.resource.enabled ? { resource: template.resource, variables } : undefined;
    }
    return undefined;
  }

  headerParams(tool: ServedMethod): readonly HeaderParam[] | undefined {
    return this.#headers.get(tool);
  }

  /** What `caller` may see. The same array comes back while nothing has changed, unless scopes filter it. */
  list(name: ListName, revision: Revision, caller: Caller | undefined): readonly object[] {
    const members = this.#members[name];
    const visible = (): object[] =>
      members
        .filter((member) => member.enabled && member.allows(caller))
        .map((member) => describe(member, revision));
    if (this.service.auth && members.some((member) => !member.allows(caller))) return visible();
    const key = name + revision.name;
    const { version } = this.service.changes;
    if (this.#lists.get(key)?.version !== version)
      this.#lists.set(key, { version, entries: Object.freeze(visible()) });
    return this.#lists.get(key)!.entries;
  }

  #addTool(tool: ServedMethod<'tool'>): void {
    const { methods } = this.service;
    const { input, output } = tool.rules;
    this.#tools.set(tool.name, tool);
    this.#members.tools.push(tool);
    if (!PORTABLE_NAME.test(tool.name)) {
      const fix = 'Use at most 64 letters, digits, _ and -.';
      methods.report(tool, 'some clients refuse every tool of a server that has such a name', fix, 'warning');
    }
    for (const [side, schema] of Object.entries({ input, output })) {
      for (const { field, message } of schema?.warnings ?? []) {
        methods.report(
          tool,
          `${side}${field && ` field ${field}`}: ${message}`,
          'See docs/schemas.md in mcp-berth.',
          'warning',
        );
      }
    }
    try {
      const params = input ? headerParams(input.json) : [];
      if (params.length > 0) this.#headers.set(tool, params);
    } catch (error) {
      methods.report(tool, messageOf(error), 'Correct or remove the x-mcp-header.');
    }
  }

  async #addResource(resource: ServedMethod<'resource'>): Promise<void> {
    const { methods } = this.service;
    const { uri } = resource.options;
    const other = this.#resources.get(uri);
    if (other)
      return methods.report(resource, `${other.definition.origin} has the same uri`, 'Change one of them.');
    if (!/^[a-z][a-z0-9+.-]*:/i.test(uri))
      return methods.report(resource, 'its uri has no scheme', 'Write it as scheme://path.');
    this.#resources.set(uri, resource);
    if (!uri.includes('{')) {
      if (/\/:[a-z_]/i.test(uri))
        methods.report(
          resource,
          'its uri is taken literally',
          'Write a variable as {name}, not :name.',
          'warning',
        );
      this.#fixed.set(canonical(uri), resource);
      return void this.#members.resources.push(resource);
    }

    const { UriTemplate } = await import('@modelcontextprotocol/server');
    try {
      const [, path = uri, query] = /^([^?]*?)\{\?([^}]+)}$/.exec(uri) ?? [];
      this.#templates.push({ resource, path: new UriTemplate(path), query: query?.split(',') ?? [] });
      this.#members.resourceTemplates.push(resource);
    } catch (error) {
      methods.report(
        resource,
        `its uri is not a template: ${messageOf(error)}`,
        'Write variables as {name}.',
      );
    }
  }
}

function ifEnabled<M extends ServedMethod>(method: M | undefined): M | undefined {
  return method?.enabled ? method : undefined;
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Clients that parse a URI send it back escaped, or with a slash after its host. */
function canonical(uri: string): string {
  return decode(URL.canParse(uri) ? new URL(uri).href : uri);
}

function match({ path, query }: Template, uri: string): ResourceMatch['variables'] | undefined {
  const mark = query.length > 0 ? uri.indexOf('?') : -1;
  const found = path.match(mark < 0 ? uri : uri.slice(0, mark));
  if (!found) return undefined;
  const given = [...new URLSearchParams(mark < 0 ? '' : uri.slice(mark))].filter(([name]) =>
    query.includes(name),
  );
  const decoded = Object.entries(found).map(([name, value]) => [
    name,
    Array.isArray(value) ? value.map(decode) : decode(value),
  ]);
  return Object.fromEntries([...decoded, ...given]) as ResourceMatch['variables'];
}
