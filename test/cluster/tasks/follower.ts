// The client's side of one task, in either form. It polls, answers and cancels, and keeps all that it was shown.
import type { Reply } from '../../mcp/wire.ts';
import { FINAL } from '../../tasks/support.ts';
import type { Step } from './jobs.ts';
import { colour, type Form } from './support.ts';

export interface Plan {
  tag: string;
  form: Form;
  token: string;
  tool: 'durable' | 'fragile';
  steps: Step[];
  /** Whether the user would answer its one question now. */
  answers?: () => boolean;
}

export class Follower {
  /** Each different state that it was shown from the first final one on, as JSON. */
  readonly endings = new Set<string>();
  /** When each request began that showed the question as open. */
  readonly asked: number[] = [];
  /** When a replica acknowledged an answer. In 2025-11-25 none does. */
  answeredAt = Infinity;
  /** Whether a replica acknowledged a cancellation. */
  cancelled = false;
  /** The replies that had no result. */
  readonly errors: { at: number; status: number; text: string }[] = [];
  #answers = 0;
  #stream: { reply: Reply; since: number; heard: number; answered: number } | undefined;

  constructor(
    readonly plan: Plan,
    readonly id: string,
    private readonly client: any,
  ) {}

  get ending() {
    const [first] = this.endings;
    return first && JSON.parse(first);
  }

  /** One at a time, so that each state is later than the last. */
  async poll(client = this.client) {
    const since = Date.now();
    const task = this.#resultOf(await client.ask('tasks/get', this.id));
    if (!task) return;
    if (this.ending || FINAL.includes(task.status))
      this.endings.add(JSON.stringify({ ...task, _meta: undefined }));
    if (task.status !== 'input_required') return;
    this.asked.push(since);
    if (this.plan.form === 'legacy') await this.#answerOnStream();
    else if (this.plan.answers()) {
      const [key] = Object.keys(task.inputRequests);
      if (this.#resultOf(await client.update(this.id, { [key]: this.#answer() })))
        this.answeredAt = Math.min(this.answeredAt, Date.now());
    }
  }

  /** Sends it again after the balancer's error, as a user would. */
  async cancel() {
    let reply: Reply;
    do reply = await this.client.cancel(this.id);
    while (reply.status === 502);
    this.cancelled = reply.status === 200 && Boolean(reply.result);
  }

  /** The tool's result or the error, of a task that has ended. */
  async outcome() {
    const { result, error } =
      this.plan.form === 'legacy' ? await this.client.result(this.id).whole : this.ending;
    return { result, error };
  }

  async #answerOnStream() {
    if (!this.#stream || this.#stream.reply.ended)
      this.#stream = { since: Date.now(), reply: this.client.result(this.id), heard: 0, answered: 0 };
    const stream = this.#stream;
    if (!stream.reply.isStream) return;
    const questions = stream.reply.messages.filter(({ method }) => method === 'elicitation/create');
    for (; stream.heard < questions.length; stream.heard++)
      this.asked.push(stream.heard === 0 ? stream.since : Date.now());
    if (stream.answered === questions.length || !this.plan.answers()) return;
    const { status } = await this.client.answer(questions.at(-1), this.#answer());
    if (status === 202) stream.answered = questions.length;
  }

  /** No two are alike, so the result shows which one counted. */
  #answer() {
    return colour(`${this.plan.tag} shade ${++this.#answers}`);
  }

  #resultOf(reply: Reply) {
    const { status, text } = reply;
    const result = status === 200 ? reply.result : undefined;
    if (!result) this.errors.push({ at: Date.now(), status, text });
    return result;
  }
}
