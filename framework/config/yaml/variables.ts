// `${NAME}` and `${NAME:-default}`. The parser sees a marker in the place of each, so that their braces do
// not disturb `{}` and `[]`, and so that nothing in a variable's value can change the structure of the file.

export type Environment = Record<string, string | undefined>;

/** The markers' own first character is set aside too, in case the file holds it. */
const REFERENCE = /\$\{([\w.-]+)(?::-([^{}\n]*))?\}|\uE000/g;
const MARKER = /\uE000(\d+)\uE001/g;

export interface Expansion {
  text: string;
  /** The text before expansion, which holds no variable's value. */
  written: string;
  /** Variables that have neither a value nor a default. */
  unset: string[];
  /** There is a `${` that begins no variable. */
  malformed: boolean;
}

export class Variables {
  /** The text to parse. Its lines are those of the file. */
  readonly marked: string;
  private readonly references: { written: string; name?: string; fallback?: string }[] = [];

  constructor(
    text: string,
    private readonly env: Environment,
  ) {
    this.marked = text.replace(REFERENCE, (written: string, name?: string, fallback?: string) => {
      return `\uE000${this.references.push({ written, name, fallback }) - 1}\uE001`;
    });
  }

  /** Takes a scalar from the parsed `marked`. */
  expand(scalar: string): Expansion {
    const unset = new Set<string>();
    const text = scalar.replace(MARKER, (marker: string, index: string) => {
      const { written = marker, name, fallback } = this.references[Number(index)] ?? {};
      if (name === undefined) return written;
      const value = Object.hasOwn(this.env, name) ? this.env[name] : undefined;
      if (value === undefined && fallback === undefined) unset.add(name);
      return value || (fallback ?? '');
    });
    return { text, written: this.restore(scalar), unset: [...unset], malformed: scalar.includes('${') };
  }

  restore(scalar: string): string {
    return scalar.replace(
      MARKER,
      (marker, index: string) => this.references[Number(index)]?.written ?? marker,
    );
  }
}
