// What is chosen lives in the URL's fragment, so that Back works and a view can be sent to someone.

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The link to the present view with these changes. `undefined` removes a choice. */
export function linkTo(changes) {
  const choices = Object.entries({ ...place(), call: undefined, schema: undefined, ...changes });
  // A bare `#` would scroll to the top.
  return `#${new URLSearchParams(choices.filter(([, value]) => value !== undefined)).toString() || 'span=5m'}`;
}
