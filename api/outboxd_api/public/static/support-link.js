// Reads the form's link: support.html#token=TOKEN. With &user=ID, drafts are kept when the token changes.

const LINK_ENTRY = "outboxd:link";

/** Return the link's token and the owner of its drafts, or null if it has nothing that could be a token. */
export function readLink() {
  // Move the token to this tab's storage, so that it is not in the address bar or in copied links.
  if (new URLSearchParams(location.hash.slice(1)).has("token")) {
    sessionStorage.setItem(LINK_ENTRY, location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
  }
  const link = new URLSearchParams(sessionStorage.getItem(LINK_ENTRY) ?? "");
  // A link that is copied from a sentence often brings the next punctuation with it.
  const token = link.get("token")?.match(/^\s*([\w-]+)[\s.,;:!?)\]>"']*$/)?.[1];
  return token ? { token, user: link.get("user") || hashToken(token), lasting: Boolean(link.get("user")) } : null;
}

/** Ask the server whether it refuses the token, so that the customer learns it before writing. */
export async function isRefused(token) {
  const options = { headers: { Authorization: `Bearer ${token}` }, credentials: "omit", cache: "no-store" };
  const response = await fetch(new URL("../v1/receipts/is-this-link-good", import.meta.url), options).catch(() => null);
  return response?.status === 401;
}

/** Return a 64-bit FNV-1a hash, which identifies a token's drafts without storing the token. */
function hashToken(text) {
  const mix = (hash, character) => BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
  return [...text].reduce(mix, 0xcbf29ce484222325n).toString(16);
}
