// Where the operator is. It lives in the URL's fragment, so a reload or a link comes back to it.

export function here() {
  const [page, query] = location.hash.slice(2).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), page: page || "runs" };
}

export function linkTo(changes) {
  const { page, ...rest } = { ...here(), ...changes };
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value)));
  return `#/${page}${query && "?"}${query}`;
}

export function go(changes) {
  location.hash = linkTo(changes);
}
