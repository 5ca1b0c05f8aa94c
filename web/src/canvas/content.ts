// What files and artifacts hold, as text to show or as a download. Neither is ever a page.

/** More than this is slow to lay out, and is downloaded instead. */
export const LONGEST_TEXT = 1024 * 1024;

/** Undefined for what is not UTF-8 text. */
export function asText(content: ArrayBuffer): string | undefined {
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(content);
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

export function download(path: string, content: Blob | ArrayBuffer): void {
  // A blob's URL has the canvas's origin, so it gets a type that no browser runs.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: path.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
