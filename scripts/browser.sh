# Chromium, and the Node packages that drive it.

browser_tests=tests/browser

need_browser_packages() {
  need node:nodejs npm
  node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a > 20 || (a == 20 && b >= 19) ? 0 : 1)' ||
    fail "the browser tests need Node.js 20.19 or later, and this is $(node --version); install a newer one under /usr"
  need_npm_packages "$browser_tests"
}

need_browser() {
  [[ -n ${CHROMIUM:-} ]] || have google-chrome || need chromium
  need curl
  need_browser_packages
}

lint_browser() {
  need_browser_packages
  (cd "$browser_tests" && node_modules/.bin/eslint --max-warnings 0 .)
}
