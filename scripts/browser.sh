# Chromium, and the Node packages that drive it.

browser_tests=tests/browser

need_browser_packages() {
  local installed=$browser_tests/node_modules/.installed-lock.json
  need node:nodejs npm
  node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a > 20 || (a == 20 && b >= 19) ? 0 : 1)' ||
    fail "the browser tests need Node.js 20.19 or later, and this is $(node --version); install a newer one under /usr"
  ! cmp --silent "$browser_tests/package-lock.json" "$installed" || return 0
  say "installing with npm into $browser_tests/node_modules"
  npm ci --prefix "$browser_tests" --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null
  cp "$browser_tests/package-lock.json" "$installed"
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
