const TOKEN = 'berth-admin-token';
const TIME_LIMIT = 10_000;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

/** Rejects with an error whose `status` is the HTTP status, if the server answered. */
export async function read(path, query = {}) {
  const headers = new Headers();
  try {
    if (hasToken()) headers.set('authorization', `Bearer ${sessionStorage.getItem(TOKEN)}`);
  } catch {
    // No header can carry this text, so it is not the token. The server will say so.
  }
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
  const response = await fetch(`ui/api/${path}?${search}`, {
    headers,
    signal: AbortSignal.timeout(TIME_LIMIT),
  });
  if (response.ok) return response.json();
  const { message = `It answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(message), { status: response.status });
}
