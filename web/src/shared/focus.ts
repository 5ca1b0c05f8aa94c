// When the focused control leaves the page, the focus goes to the part of the page that had it.

/** Gives the function that stops it. */
export function keepFocus(): () => void {
  let last: { control: Element; part: HTMLElement | null } | undefined;
  const note = ({ target }: FocusEvent): void => {
    if (target instanceof Element) last = { control: target, part: target.closest("section") };
  };
  const observer = new MutationObserver(() => {
    if (!last || last.control.isConnected || document.activeElement !== document.body) return;
    const part = last.part?.isConnected ? last.part : document.querySelector("main");
    part?.setAttribute("tabindex", "-1");
    part?.focus({ preventScroll: true });
  });
  document.addEventListener("focusin", note);
  observer.observe(document.body, { childList: true, subtree: true });
  return () => {
    document.removeEventListener("focusin", note);
    observer.disconnect();
  };
}
