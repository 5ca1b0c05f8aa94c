// Figures and times in words.

/** `2 s`, `5 min`, `3 h`, `4 d`. */
export function duration(seconds: number): string {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} d`;
}

export function bytes(count: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  const figure = count / 1024 ** power;
  return `${figure.toFixed(power > 0 && figure < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** `1 project`, `2,000 projects`. */
export function plural(count: number, thing: string, things = `${thing}s`): string {
  return `${count.toLocaleString()} ${count === 1 ? thing : things}`;
}

/** `awaiting_approval` becomes `Awaiting approval`. */
export function words(name: string): string {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll(/[_.]/g, " ");
}

export function shortCommit(commit: string): string {
  return commit.slice(0, 7);
}

/** A shell's word for the text. */
export function quoted(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Whether it is safe to link to. */
export function isWebAddress(url: string): boolean {
  return /^https?:\/\//i.test(url);
}

/** In the reader's language and time zone, to the second. */
export function dateAndTime(time: string): string {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}
