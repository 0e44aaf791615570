// Runs once, before any table or analyst's code, and evaluates to the host's only way in.
// Nothing here is a security boundary: a withheld value is simply not in this memory. The job of
// this file is to turn mistakes into clear errors instead of wrong answers.
(() => {
  "use strict";
  const { create, defineProperty, freeze, getOwnPropertyDescriptor, getPrototypeOf } = Object;
  const { parse, stringify } = JSON;
  const { InternalError, Map, Number, Promise, Set, String } = globalThis;
  const evaluate = eval;

  const fail = (message) => {
    throw new TypeError(message);
  };

  // ---- Forbidden columns

  const MARK = "\uF8FF"; // the egress filter refuses this character

  const opaque = (attempt) =>
    fail(
      `a forbidden column holds opaque pseudonyms, so ${attempt}. You can compare one with ===, ` +
        "test it for null, put it in a Set or Map, or use it as a key: obj[r.id], `${r.id}|${x}`",
    );

  class Pseudonym {
    #number;
    constructor(number) {
      this.#number = number;
      Object.preventExtensions(this);
    }
    [Symbol.toPrimitive](hint) {
      if (hint !== "string") opaque("+, <, == and arithmetic do not work on it");
      return MARK + this.#number;
    }
    toJSON() {
      opaque("it cannot be returned or turned into JSON");
    }
  }
  delete Pseudonym.prototype.constructor;
  Object.setPrototypeOf(
    Pseudonym.prototype,
    new Proxy(create(null), {
      // Built-ins such as concat() ask any object for a symbol to learn how to treat it.
      get: (_, key) => (typeof key === "symbol" ? undefined : opaque(`it has no .${key}`)),
    }),
  );
  freeze(Pseudonym.prototype);

  // ---- The tables

  const withheldTables = create(null);
  const recordsOf = create(withheldTables);
  const columnsOf = create(withheldTables);
  let hasSeveralTables;
  let withheld, columns, dense; // of the table that is loading
  const pseudonyms = [null];
  const DAY = 86400000;
  const MOST_ARGUMENTS = 4096;

  // Each takes a column as the host encodes it, and gives its values. The interpreter is slow, so
  // the usual kinds leave the work on each row to finish_column in rows.wat.
  const decoders = {
    number: (buffer) => listOf(new Float64Array(buffer)),
    timestamp: (buffer) =>
      listOf(new Float64Array(buffer)).map((at) => (at === at ? new Date(at).toISOString() : null)),
    date(buffer) {
      const days = { [-(2 ** 31)]: null };
      const spell = (day) => (days[day] = new Date(day * DAY).toISOString().slice(0, -14));
      return listOf(new Int32Array(buffer)).map((day) => (day in days ? days[day] : spell(day)));
    },
    boolean: (buffer) => listOf(new Uint8Array(buffer)),
    category: (buffer) => listOf(new Uint16Array(buffer)),
    text: (buffer) => listOf(new Uint32Array(buffer)),
    // They are numbered from 1 in order of appearance, and 0 is missing.
    pseudonym: (buffer) =>
      listOf(new Uint32Array(buffer)).map((n) => (n ? (pseudonyms[n] ??= new Pseudonym(n)) : null)),
  };

  function listOf(cells) {
    const values = [];
    for (let at = 0; at < cells.length; at += MOST_ARGUMENTS) {
      values.push.apply(values, cells.subarray(at, at + MOST_ARGUMENTS));
    }
    return values;
  }

  function startTable() {
    withheld = create(null);
    columns = create(withheld);
  }

  function withhold(holder, kind, names) {
    for (const name of names) {
      const message =
        `the ${kind} ${stringify(name)} was not loaded for this query; ` +
        "name it in the logic's source, or list it in the request's columns";
      defineProperty(holder, name, { get: () => fail(message) });
    }
    freeze(holder);
  }

  function addColumn({ name, encoding }, buffer, labels) {
    const values = decoders[encoding](buffer);
    buffer.transfer(0); // frees the bytes, although the host still has a handle
    defineProperty(columns, name, { value: values, enumerable: true });
    if (encoding === "category" || encoding === "text") return [values, parse(labels)];
    return [values, encoding === "boolean" ? [false, true] : null];
  }

  // For make_records. Object.freeze would give the model a layout that cannot be shared.
  function startRecords({ rows, others }) {
    withhold(withheld, "column", others);
    const model = create(withheld);
    for (const name of Object.keys(columns)) {
      defineProperty(model, name, { value: null, enumerable: true });
    }
    dense = listOf(new Uint8Array(rows));
    return [dense, model, ...Object.values(columns)];
  }

  // For make_read_only, which ends the freezing of the array that this gives.
  function finishTable({ name }) {
    defineProperty(columnsOf, name, { value: freeze(columns), enumerable: true });
    // The engine keeps a frozen array as a hash table, so loops walk a plain one that stays hidden.
    const hidden = dense;
    const records = hidden.toSpliced(0, 0);
    defineProperty(records, Symbol.iterator, { value: freeze(() => hidden.values()) });
    defineProperty(records, "length", { writable: false });
    if (records.length) defineProperty(records, 0, { writable: false }); // makes the hash table
    defineProperty(recordsOf, name, { value: Object.preventExtensions(records), enumerable: true });
    return records;
  }

  function finishDataset({ others, several }) {
    withhold(withheldTables, "table", others);
    freeze(recordsOf);
    freeze(columnsOf);
    pseudonyms.length = 0;
    hasSeveralTables = several;
  }

  // What `env` holds of a value that each table has.
  const forEnv = (byTable) => (hasSeveralTables ? byTable : Object.values(byTable)[0]);

  // ---- The surroundings

  function lockDown() {
    const noClock = () => fail("there is no clock here; pass the date as an input");
    Date.now = noClock;
    globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
      apply: noClock,
      construct: (date, parts, target) =>
        parts.length ? Reflect.construct(date, parts, target) : noClock(),
    });
    for (const name of ["Atomics", "SharedArrayBuffer", "performance", "queueMicrotask"]) {
      delete globalThis[name];
    }
    const ignore = () => {};
    globalThis.console = { debug: ignore, error: ignore, info: ignore, log: ignore, warn: ignore };

    keepAssignable(Object.prototype, ["constructor", "toString", "valueOf"]);
    keepAssignable(Error.prototype, ["message", "name"]);
    // Some prototypes have no global name, and are found only through an instance.
    const samples = [[], "", new Map(), new Set()].map((source) => source[Symbol.iterator]());
    samples.push("".matchAll(/./g), [].values().map(ignore), Iterator.from({ next: ignore }));
    samples.push(function* () {}, async function () {}, async function* () {});
    const reached = new Set([globalThis, ...samples]);
    for (const object of reached) {
      if (object !== globalThis) freeze(object);
      const parts = Reflect.ownKeys(object).flatMap((key) => {
        const { value, get, set } = getOwnPropertyDescriptor(object, key);
        return [value, get, set];
      });
      for (const part of [getPrototypeOf(object), ...parts]) {
        if (Object(part) === part) reached.add(part);
      }
    }
  }

  // A frozen prototype would also forbid `this.name = ...` on whatever inherits from it.
  function keepAssignable(prototype, keys) {
    for (const key of keys) {
      const inherited = freeze(prototype[key]);
      defineProperty(prototype, key, {
        get: () => inherited,
        set(value) {
          defineProperty(this, key, { value, writable: true, enumerable: true, configurable: true });
        },
      });
    }
  }

  // ---- One request. The reply is the name of a Failure, or nothing; a colon; and the text.

  // The source starts on the first line, so that errors give the analyst's own line numbers.
  function compile(source) {
    if (!source.includes("function liop_main")) {
      return evaluate(`(function liop_main(env) { "use strict"; ${source}\n})`);
    }
    const define = evaluate(`(function () { "use strict"; ${source}\n; return liop_main; })`);
    return (env) => define()(env);
  }

  function callMain({ source, inputs }, env) {
    const main = compile(source);
    Object.assign(env, parse(inputs));
    if (hasSeveralTables) {
      const get = () => fail("this dataset has several tables, so read env.tables.NAME");
      for (const holder of [env, globalThis]) defineProperty(holder, "records", { get });
    } else {
      env.records = forEnv(recordsOf);
    }
    env.columns = forEnv(columnsOf);
    if (!("tables" in env)) defineProperty(env, "tables", { value: recordsOf });
    freeze(env);
    for (const [name, value] of [["env", env], ...Object.entries(env)]) {
      if (name !== "columns" && !(name in globalThis)) globalThis[name] = value;
    }
    return main(env);
  }

  function reply(result, room) {
    if (getPrototypeOf(result ?? 0) === Promise.prototype) return "PROMISE:";
    const output = stringify(result);
    if (output === undefined) return "NO_VALUE:";
    return output.length > room ? "TOO_LONG:" : ":" + output;
  }

  const run = (request) => reply(callMain(request, create(null)), request.room);

  // The text is the event, if there is one; a newline; and the state.
  function wake(request) {
    let state = parse(request.state || "{}");
    const batches = create(withheldTables);
    for (const [name, records] of Object.entries(recordsOf)) {
      const value = freeze(records.slice(records.length - request.batchRows[name]));
      defineProperty(batches, name, { value, enumerable: true });
    }
    const batch = forEnv(freeze(batches));
    const accessors = { __proto__: null, get: () => state, set: (value) => (state = value) };
    defineProperty(globalThis, "state", accessors);
    const result = callMain(request, defineProperty({ __proto__: null, batch }, "state", accessors));
    const event = (result ?? false) === false ? ":" : reply(result, request.room);
    if (!event.startsWith(":")) return event;
    const kept = stringify(state, unchangedByJson) ?? "";
    // The next snapshot numbers its pseudonyms afresh, so a kept one would mean somebody else.
    if (kept.includes(MARK)) return "STALE:";
    return kept.length > request.stateRoom ? "STATE:" : `${event}\n${kept}`;
  }

  function unchangedByJson(_, value) {
    const isOdd = typeof value === "number" && !Number.isFinite(value);
    if (isOdd || value instanceof Set || value instanceof Map) {
      fail("env.state is kept as JSON, which has no Set, Map, NaN or Infinity");
    }
    return value;
  }

  function describe(error) {
    try {
      const line = /<input>:(\d+)/.exec(error?.stack ?? "");
      // At run time the engine knows only the last position that it recorded.
      const place = error instanceof SyntaxError ? "line" : "at or after line";
      return (String(error).slice(0, 4096) + (line ? ` (${place} ${line[1]})` : "")).toWellFormed();
    } catch {
      return "a value that cannot be shown";
    }
  }

  function attempt(action, failure, request) {
    try {
      return action(request);
    } catch (error) {
      // With no memory left for an error, the engine throws null.
      if (error === null || (error instanceof InternalError && /memory/.test(error.message))) {
        return "MEMORY:";
      }
      return failure + ":" + (request.explain ? describe(error) : "");
    }
  }

  const operations = {
    startTable,
    addColumn,
    startRecords,
    finishTable,
    finishDataset,
    lockDown,
    check: (request) => attempt(({ source }) => (compile(source), ":"), "INVALID", request),
    run: (request) => attempt(run, "THREW", request),
    wake: (request) => attempt(wake, "THREW", request),
  };
  return (text, ...rest) => {
    const request = parse(text);
    return operations[request.operation](request, ...rest);
  };
})();
