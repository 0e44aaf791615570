import { type Bytes, fromBase64, fromHex, utf8 } from "../bytes.js";
import { leadingItemBytes } from "../cbor.js";
import { fail, parsing } from "../checks.js";
import { MAX_SAVED_DOCUMENT_BYTES } from "../limits.js";

// An array of four items, and tag 18. No hex or base64 starts with either.
const RAW_STARTS = [0x84, 0xd2];

/** Turns a document that was saved raw, as base64 or as hex into the raw document. */
export function decodeSaved(content: Uint8Array | string): Bytes {
  if (content.length > MAX_SAVED_DOCUMENT_BYTES) {
    fail("format", "the file is too large to be an attestation document");
  }
  const saved = typeof content === "string" ? utf8(content) : new Uint8Array(content);
  if (RAW_STARTS.includes(saved[0] ?? 0)) return withoutLineEnd(saved);
  const text = new TextDecoder().decode(saved).replace(/[\t-\r ]/g, "");
  const digits = text.replace(/^0x(?=.)/i, "");
  if (/^[0-9a-f]*$/i.test(digits)) {
    if (digits.length % 2) fail("format", "the hex is cut short, so it is not a whole document");
    return fromHex(digits);
  }
  if (!/^[\w+/-]+=*$/.test(text)) {
    fail("format", "the file is neither raw CBOR, nor base64 or hex in UTF-8");
  }
  return parsing("format", "the base64", () => fromBase64(text.replaceAll("=", "")));
}

/** A signature may end in the byte of a line break, so only what follows the item is dropped. */
function withoutLineEnd(saved: Bytes): Bytes {
  const end = parsing("format", "the document", () => leadingItemBytes(saved));
  const rest = String.fromCharCode(...saved.subarray(end));
  return /^[\t-\r ]*$/.test(rest) ? saved.slice(0, end) : saved;
}
