// What every client is asked to do with each upstream, and what it must get.
import { expect } from '@jest/globals';
import type { Step } from '../interop/mcp-clients/drivers.ts';

export interface Behaviour {
  name: string;
  /** Taken before `step`. None may fail. */
  before?: Step[];
  step: Step;
  after?: Step[];
  outcome: object;
  /** The same client must get an equal result from the upstream itself. */
  asDirect?: boolean;
}

const call = (name: string, args: object = {}): Step => ({
  method: 'tools/call',
  params: { name, arguments: args },
});
const read = (uri: string): Step => ({ method: 'resources/read', params: { uri } });
const prompt = (name: string, args: object): Step => ({
  method: 'prompts/get',
  params: { name, arguments: args },
});
const subscribe = (uri: string): Step => ({ method: 'resources/subscribe', params: { uri } });
const hear = (what: string): Step => ({ method: 'hear', params: { name: `notifications/${what}` } });
const complete = (ref: object, name: string, value: string, more?: object): Step => ({
  method: 'completion/complete',
  params: { ref, argument: { name, value }, ...more },
});
/** Each replica has a child or a session of its own. */
const onBoth = (step: Step) => [step, step];

const says = (text: unknown, more?: object) => ({ result: { content: [{ type: 'text', text }], ...more } });
const has = (member: string, part: object) => ({
  result: { [member]: expect.arrayContaining([expect.objectContaining({ ...part })]) },
});
const mentions = (text: string) => has('content', { text: expect.stringContaining(text) });
const offers = (...values: string[]) => ({ result: { completion: { values } } });
const same = (name: string, step: Step, outcome: object): Behaviour => ({
  name,
  step,
  outcome,
  asDirect: true,
});

/** Some parsers end a line at each of these. */
const AWKWARD = '文档 😀 a\u2028b\u2029c\u0085d\r\n\ndata: e';
const DOCUMENT = 'demo://resource/static/document/architecture.md';
const TEXTS = 'demo://resource/dynamic/text/{resourceId}';

export const everything = (client: string): Behaviour[] => [
  same('lists the tools', { method: 'tools/list' }, has('tools', { name: 'get-sum' })),
  same('calls one', call('get-sum', { a: 2, b: 3 }), says('The sum of 2 and 3 is 5.')),
  same('gets unusual text intact', call('echo', { message: AWKWARD }), says(`Echo: ${AWKWARD}`)),
  same('gets an image', call('get-tiny-image'), has('content', { type: 'image', mimeType: 'image/png' })),
  same(
    'gets annotations',
    call('get-annotated-message', { messageType: 'error', includeImage: true }),
    has('content', { annotations: { priority: 1, audience: ['user', 'assistant'] } }),
  ),
  same('gets links', call('get-resource-links', { count: 2 }), has('content', { type: 'resource_link' })),
  same('gets a structured result', call('get-structured-content', { location: 'Chicago' }), {
    result: { structuredContent: { temperature: 36 } },
  }),
  {
    name: 'is told which argument is wrong',
    step: call('get-resource-links', { count: 99 }),
    outcome: says(expect.stringContaining('count'), { isError: true }),
  },
  {
    name: 'cannot call a tool that is not selected',
    step: call('get-env'),
    outcome: { error: expect.stringContaining('get-env') },
  },
  same('lists the prompts', { method: 'prompts/list' }, has('prompts', { name: 'args-prompt' })),
  same(
    'gets one',
    prompt('args-prompt', { city: 'Lyon' }),
    has('messages', { content: { type: 'text', text: "What's weather in Lyon?" } }),
  ),
  same('lists the resources', { method: 'resources/list' }, has('resources', { uri: DOCUMENT })),
  same('reads one', read(DOCUMENT), has('contents', { uri: DOCUMENT, mimeType: 'text/markdown' })),
  same(
    'lists the templates',
    { method: 'resources/templates/list' },
    has('resourceTemplates', { uriTemplate: TEXTS }),
  ),
  {
    name: 'reads bytes through one',
    step: read('demo://resource/dynamic/blob/7'),
    outcome: has('contents', { blob: expect.stringContaining(btoa('Resource 7: ')) }),
  },
  {
    name: 'is told that a resource does not exist',
    step: read('demo://nothing'),
    outcome: { error: expect.stringContaining('demo://nothing') },
  },
  same(
    "completes a prompt's argument from the one before",
    complete({ type: 'ref/prompt', name: 'completable-prompt' }, 'name', 'E', {
      context: { arguments: { department: 'Sales' } },
    }),
    offers('Eve'),
  ),
  same(
    "completes a template's variable",
    complete({ type: 'ref/resource', uri: TEXTS }, 'resourceId', '3'),
    offers('3'),
  ),
  {
    name: 'hears of progress',
    step: call('trigger-long-running-operation', { duration: 0.5, steps: 2 }),
    outcome: { ...mentions('completed'), progress: expect.arrayContaining([1]) },
  },
  {
    name: 'fills in a form',
    step: {
      ...call('trigger-elicitation-request'),
      answers: { 'Please provide inputs for the following fields:': { name: client, check: true } },
    },
    outcome: mentions(`Name: ${client}`),
  },
  {
    name: 'lends its model',
    step: call('trigger-sampling-request', { prompt: client }),
    outcome: mentions(`You said: Resource trigger-sampling-request context: ${client}`),
  },
  { name: 'gives its roots', step: call('get-roots-list'), outcome: mentions('file:///projects/tea') },
  {
    name: 'hears of an update that it subscribed to',
    before: [subscribe(DOCUMENT), ...onBoth(call('toggle-subscriber-updates'))],
    step: hear('resources/updated'),
    after: onBoth(call('toggle-subscriber-updates')),
    outcome: { result: {} },
  },
  {
    name: 'calls the tool that requires a task, and answers its question',
    step: {
      ...call('simulate-research-query', { topic: 'python', ambiguous: true }),
      answers: {
        'The research query "python" could have multiple interpretations. Please clarify what you\'re looking for:':
          { interpretation: 'snake' },
      },
    },
    outcome: mentions('Research Report: python (snake)'),
  },
];

export const filesystem = (client: string, folder: string): Behaviour[] => [
  same('lists the tools', { method: 'tools/list' }, has('tools', { name: 'read_text_file' })),
  same('reads a file', call('read_text_file', { path: `${folder}/notes/菜单.txt` }), says('Tea\r\n绿茶\n')),
  same(
    'reads an image',
    call('read_media_file', { path: `${folder}/notes/dot.png` }),
    has('content', { data: 'AAH+/w==' }),
  ),
  same('lists a folder', call('list_directory', { path: `${folder}/notes` }), mentions('[FILE] 菜单.txt')),
  same(
    'is refused a file outside the folder',
    call('read_text_file', { path: `${folder}/../outside.txt` }),
    says(expect.stringContaining('Access denied'), { isError: true }),
  ),
  {
    name: 'writes on one replica, and reads on the other',
    before: [call('write_file', { path: `${folder}/${client}`, content: AWKWARD })],
    step: call('read_text_file', { path: `${folder}/${client}` }),
    outcome: says(AWKWARD),
  },
  {
    name: 'reads 2 MB',
    step: call('read_text_file', { path: `${folder}/large.txt` }),
    outcome: says(expect.stringMatching(/^(0123456789){200000}$/)),
  },
];

export const time = (): Behaviour[] => [
  same('lists the tools', { method: 'tools/list' }, has('tools', { name: 'convert_time' })),
  {
    name: 'calls one',
    step: call('convert_time', { source_timezone: 'UTC', time: '04:30', target_timezone: 'Asia/Shanghai' }),
    outcome: mentions('T12:30:00+08:00'),
  },
];

/** `client` is a name that no other client of the same server has. In 2025 the server takes no subscriptions. */
export const kitchen = (client: string, year: 2025 | 2026): Behaviour[] => [
  same('lists the tools', { method: 'tools/list' }, has('tools', { name: 'bill' })),
  same(
    'gets a structured result',
    call('bill', {
      items: [
        { name: 'tea', price: 2.5, count: 2 },
        { name: 'cup', price: 4.25, count: null },
      ],
    }),
    { result: { structuredContent: { total: 9.25, names: ['tea', 'cup'] } } },
  ),
  same('gets unusual text intact', call('echo', { text: AWKWARD }), says(AWKWARD)),
  same('gets an image', call('photo'), has('content', { data: 'AAH+/w==' })),
  same('reads a failure', call('refund'), says(expect.stringContaining('No refunds.'), { isError: true })),
  same('lists the prompts', { method: 'prompts/list' }, has('prompts', { name: 'review' })),
  same(
    'gets one',
    prompt('review', { dish: 'tea' }),
    has('messages', { content: { type: 'text', text: 'Review tea.' } }),
  ),
  same('lists the resources', { method: 'resources/list' }, has('resources', { uri: 'kitchen://menu' })),
  same('reads one', read('kitchen://menu'), has('contents', { text: 'Tea, 绿茶' })),
  same(
    'lists the templates',
    { method: 'resources/templates/list' },
    has('resourceTemplates', { name: 'recipe' }),
  ),
  same('reads through one', read('kitchen://recipes/rice'), has('contents', { text: 'Boil the rice.' })),
  same(
    'completes an argument',
    complete({ type: 'ref/prompt', name: 'review' }, 'dish', 't'),
    offers('tea', 'toast'),
  ),
  {
    name: 'hears of progress, and gets the logs of its level',
    before: [{ method: 'logging/setLevel' }],
    step: call('brew'),
    outcome: { ...says('Brewed.'), progress: [1, 2, 3], logs: ['Boiling', 'Steeping', 'Pouring'] },
  },
  {
    name: 'answers two questions in turn',
    step: { ...call('order'), answers: { 'Which size?': { size: 'M' }, 'How many of M?': { count: 2 } } },
    outcome: says('2 of M'),
  },
  same(
    'lends its model and gives its roots',
    call('suggest'),
    says('You said: Name a tea in file:///projects/tea'),
  ),
  {
    name: 'hears that the tools have changed',
    before: [{ method: 'listen' }, ...onBoth(call('learn', { dish: client }))],
    step: hear('tools/list_changed'),
    outcome: { result: {} },
  },
  ...(year === 2025
    ? []
    : [
        {
          name: 'hears of an update that it subscribed to',
          before: [subscribe('kitchen://menu'), ...onBoth(call('reprint'))],
          step: hear('resources/updated'),
          outcome: { result: {} },
        },
      ]),
  {
    name: 'cancels a call',
    step: { ...call('simmer', { pot: client }), cancel: true },
    after: [call('echo', { text: 'still here' })],
    outcome: { error: expect.stringMatching(/cancel|abort/i), progress: [1] },
  },
];
