// xterm.js writes <style> elements and `style` attributes, which the Content-Security-Policy forbids. Here they
// become constructed style sheets and `element.style`, which it allows, since markup cannot make those.

// It colours a cell by its attribute.
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

/** `open` makes all of a terminal's <style> elements. Their sheets last until `signal`. */
export function withoutInlineStyles(open: () => void, signal: AbortSignal): void {
  const create = document.createElement.bind(document);
  const standIn = (): HTMLElement => {
    const sheet = new CSSStyleSheet();
    document.adoptedStyleSheets.push(sheet);
    signal.addEventListener("abort", () => {
      document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet);
    });
    return Object.defineProperty(create("template"), "textContent", {
      set: (css: string) => sheet.replaceSync(css),
    });
  };
  document.createElement = (name: string) => (name === "style" ? standIn() : create(name));
  try {
    open();
  } finally {
    Reflect.deleteProperty(document, "createElement");
  }
}
