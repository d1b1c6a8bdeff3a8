// Recorded bytes as values and as text. tools/debug/values.py writes the same text.

export const UNSET = "?";
const SHOWN_ELEMENTS = 8;
const MIDDLE = 1n << 47n; // As in instrument/objects.h.

// Bytes from `start`, of which some are known.
export class Region {
  constructor(size, start = 0) {
    this.data = new Uint8Array(size);
    this.known = new Uint8Array(size);
    this.view = new DataView(this.data.buffer);
    this.start = start;
  }

  put(offset, bytes) {
    this.data.set(bytes, offset - this.start);
    this.known.fill(1, offset - this.start, offset - this.start + bytes.length);
    return this;
  }

  has(offset, size) {
    for (let i = offset - this.start; i < offset - this.start + size; i++) {
      if (!this.known[i]) return false;
    }
    return true;
  }

  // The same bytes, counted from `offset`.
  from(offset) {
    return Object.assign(Object.create(this), { start: this.start - offset });
  }
}

export function listed(texts, most = SHOWN_ELEMENTS) {
  const shown = [];
  for (const text of texts) {
    if (shown.length === most) return [...shown, "…"].join(", ");
    shown.push(text);
  }
  return shown.join(", ");
}

function half(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const finite = exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14;
  return (exponent < 31 ? finite : fraction ? NaN : Infinity) * (bits >> 15 ? -1 : 1);
}

function scalar({ kind, size }, view, at) {
  if (kind === "bfloat") {
    return new Float32Array(Uint32Array.of(view.getUint16(at, true) << 16).buffer)[0];
  }
  if (kind === "float") {
    return size === 2 ? half(view.getUint16(at, true)) : view[`getFloat${8 * size}`](at, true);
  }
  const name = `get${size === 8 ? "Big" : ""}${kind === "int" ? "Int" : "Uint"}${8 * size}`;
  return kind === "bool" ? view.getUint8(at) !== 0 : view[name](at, true);
}

// With the fewest digits that tell a float from its neighbours, and a half with five.
function floatText(value, size) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value < 0 ? "-inf" : "inf";
  let digits = size === 2 ? 5 : 1;
  while (size > 2 && digits < 9 && Math.fround(value.toPrecision(digits)) !== value) digits++;
  const short = Number(value.toPrecision(digits));
  if (short && (Math.abs(short) < 1e-4 || Math.abs(short) >= 1e16)) {
    return short.toExponential().replace(/e(.)(\d)$/, "e$10$2");
  }
  return Object.is(value, -0) ? "-0.0" : Number.isInteger(short) ? `${short}.0` : `${short}`;
}

function isWhole(value) {
  return Array.isArray(value) ? value.length > 0 && value.every(isWhole) : value !== null;
}

export class Decoder {
  constructor(types, objects) {
    this.types = types;
    this.objects = objects;
  }

  // A number, a pointer's text, or an array of elements or members. What is not set is null.
  // `lanes` gives the same variable in each lane of the SIMD group.
  value(type, region, at = 0, lanes = null) {
    if (type.kind === "simd_matrix" && lanes) {
      const rows = Array.from({ length: 8 }, () => Array(8).fill(null));
      lanes().forEach((held, lane) => {
        const row = ((lane >> 2) & 4) + ((lane >> 1) & 3);
        rows[row].splice(((lane >> 2) & 2) * 2 + (lane & 1) * 2, 2, ...this.value(type, held, at));
      });
      return rows;
    }
    if (type.kind === "struct" || type.length) {
      return [...this.children(type)].map((child) => this.member(child, region, at, lanes));
    }
    if (type.kind === "opaque" || !type.size || !region.has(at, type.size)) return null;
    const number = scalar(type, region.view, at - region.start);
    return type.kind === "pointer" ? this.pointer(number) : number;
  }

  // The members of a struct, or the elements `first` to `end` of an array.
  *children(type, first = 0, end = type.length) {
    for (const field of type.fields) {
      yield { ...field, label: `.${field.name}`, type: this.types[field.type] };
    }
    const element = this.types[type.element];
    const prefix = type.kind === "simd_matrix" ? ".thread_elements()" : "";
    for (let i = Math.max(0, first); i < Math.min(end, type.length); i++) {
      const label = type.kind === "vector" && type.length < 5 ? `.${"xyzw"[i]}` : `${prefix}[${i}]`;
      yield { label, type: element, offset: i * element.size };
    }
  }

  // Each number in a type, with its label and its offset.
  *leaves(type, label = "", offset = 0) {
    for (const child of this.children(type)) {
      const leaf = { ...child, label: label + child.label, offset: offset + child.offset };
      yield* child.bits ? [leaf] : this.leaves(leaf.type, leaf.label, leaf.offset);
    }
    if (["bool", "int", "uint", "float", "bfloat", "pointer"].includes(type.kind)) {
      yield { label, type, offset };
    }
  }

  member({ type, offset, shift, bits }, region, at = 0, lanes = null) {
    if (!bits) return this.value(type, region, at + offset, lanes);
    const size = (shift + bits + 7) >> 3;
    if (!region.has(at + offset, size)) return null;
    const bytes = region.data.subarray(at + offset - region.start).subarray(0, size);
    const word = bytes.reduceRight((sum, byte) => (sum << 8n) | BigInt(byte), 0n) >> BigInt(shift);
    const number = type.kind === "int" ? BigInt.asIntN(bits, word) : BigInt.asUintN(bits, word);
    return type.kind === "bool" ? number !== 0n : number;
  }

  pointer(address) {
    const object = this.objects[Number(address >> 48n)];
    if (!object?.name) return address ? "elsewhere" : "nullptr";
    const offset = Number(BigInt.asUintN(48, address) - MIDDLE) - object.origin;
    return `&${object.name}[${offset / (object.itemsize || 1)}]`;
  }

  text(type, value) {
    if (value === null) return UNSET;
    if (type.kind === "float" || type.kind === "bfloat") return floatText(value, type.size);
    if (!Array.isArray(value)) return `${value}`;
    if (type.kind === "simd_matrix" && value.length === 8) return "8×8";
    const inside = listed(this.texts(type, value));
    const forms = { struct: `{${inside}}`, array: `[${inside}]`, vector: `(${inside})` };
    return forms[type.kind] ?? `8×8, this lane (${inside})`;
  }

  *texts(type, values) {
    let i = 0;
    for (const { name, type: inner } of this.children(type)) {
      yield `${name ? `${name}: ` : ""}${this.text(inner, values[i++])}`;
    }
  }

  // As a name and a text, the largest parts that the region has whole.
  *parts(name, type, region, at = 0) {
    const value = type.size <= region.data.length + 16 ? this.value(type, region, at) : null;
    if (isWhole(value)) {
      const [text, start] = [this.text(type, value), `&${name}[0]`];
      if (text !== start && text !== `{texels: ${start}}`) yield [name, text];
    } else if (type.kind === "struct" || type.length) {
      const [low, stride] = [region.start - at, this.types[type.element].size];
      const high = low + region.known.lastIndexOf(1) + 1;
      const first = Math.floor((low + region.known.indexOf(1)) / stride);
      for (const child of this.children(type, first, Math.ceil(high / stride))) {
        const number = child.bits ? this.member(child, region, at) : null;
        if (number !== null) yield [name + child.label, `${number}`];
        if (!child.bits)
          yield* this.parts(name + child.label, child.type, region, at + child.offset);
      }
    } else {
      const places = Array.from({ length: type.size }, (_, i) => at + type.size - 1 - i);
      const bytes = places
        .filter((i) => region.has(i, 1))
        .map((i) => region.data[i - region.start]);
      const digits = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
      if (digits) yield [`part of ${name}`, `0x${digits}`];
    }
  }
}
