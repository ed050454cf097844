// docs/examples/counter/counter.ts
import { Service, Tool } from 'mcp-berth';

@Service()
export class Counter {
  #count = 0;

  @Tool({ description: 'Shows the counter', app: { html: './counter.html' } })
  show_counter() {
    return { count: this.#count };
  }

  @Tool({ description: 'Adds one', app: { visibility: ['app'] } })
  add_one() {
    return { count: ++this.#count };
  }
}
