// The gateway's data, and the page's own address.

// Session storage belongs to one tab and one port. A cookie would go to every server on this host.
const TOKEN = "trimtab-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(path, options) {
  const response = await fetch(`/trimtab/api/${path}`, options).catch(() => {
    throw new Refusal(0, "The gateway does not answer.");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Refusal(response.status, body?.error?.message ?? `The gateway answered ${response.status}.`);
}

export function ask(name, query = {}, method = "GET") {
  const headers = { "x-trimtab-token": sessionStorage.getItem(TOKEN) ?? "" };
  return call(`${name}?${encoded(query)}`, { method, headers });
}

export async function redeemTicket() {
  const { ticket } = place();
  if (ticket === undefined) return;
  history.replaceState(null, "", location.pathname);
  try {
    const headers = { "x-trimtab-ticket": encodeURIComponent(ticket) };
    sessionStorage.setItem(TOKEN, (await call("session", { method: "POST", headers })).token);
  } catch (error) {
    if (!sessionStorage.getItem(TOKEN)) throw error;
  }
}

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = (fields) => `#${encoded(fields)}`;
export const here = (changes) => link({ ...place(), ...changes });

const encoded = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
