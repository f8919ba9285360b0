// The line to Python. Every message is answered, so silence means that Python is busy or gone.

const PATIENCE_MS = 3000;

export class Line {
  /** @type {Map<string, (answer: Answer, buffers: DataView[]) => void>} */ waiting = new Map();
  isSilent = false;
  isCut = false; // the host has said that the kernel is gone
  name = Math.random().toString(36).slice(2); // the views of one widget all hear each answer
  count = 0;

  /** @param {(message: Message) => void} send @param {() => void} changed */
  constructor(send, changed) {
    this.send = send;
    this.changed = changed;
  }

  /** @param {Message} message @param {(answer: Answer, buffers: DataView[]) => void} [then] */
  ask(message, then = () => {}) {
    const id = `${this.name} ${this.count++}`;
    if (!this.waiting.size) this.wait();
    this.waiting.set(id, then);
    try {
      this.send({ ...message, id });
    } catch {
      this.isCut = true;
      this.changed();
    }
  }

  wait() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      this.isSilent = this.waiting.size > 0;
      this.changed();
    }, PATIENCE_MS);
  }

  receive(/** @type {Answer} */ answer, /** @type {DataView[]} */ buffers = []) {
    const then = this.waiting.get(answer.id);
    if (!then) return;
    // Python answers in order, so whatever was asked before this has been lost.
    for (const id of this.waiting.keys()) if (this.waiting.delete(id) && id === answer.id) break;
    this.isSilent = this.isCut = false;
    if (this.waiting.size) this.wait();
    else clearTimeout(this.timer);
    then(answer, buffers);
    this.changed();
  }

  /** It counts as cut until Python answers again. */
  doubt() {
    this.isCut = true;
    this.ask({ do: "ping" });
    this.changed();
  }
}
