// The state in the URL: `upload` or `file`, and the library's `query`, `modality` and `page`.

/** @param {string} name */
export const getUrlParameter = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** @param {Record<string, string>} parameters For a new history entry. "" removes one. */
export function pushUrlParameters(parameters) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(parameters)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  if (url.href !== location.href) history.pushState(null, "", url);
}
