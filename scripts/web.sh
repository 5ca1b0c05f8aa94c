# Node.js for the dashboard and the canvas, their checks, and the links that sign in to them.

# From here on, a build that cannot embed the apps fails. BERTH_BUILD_WEB=false still leaves them out.
need_web() {
  export BERTH_BUILD_WEB=${BERTH_BUILD_WEB:-true}
  [[ $BERTH_BUILD_WEB == false ]] || need_node
}

# The system's if Vite runs on it, else one of our own.
need_node() {
  local prefix=$tools/node
  local check='const [a, b] = process.versions.node.split(".").map(Number)
    process.exit((a == 20 && b >= 19) || (a == 22 && b >= 12) || a > 22 ? 0 : 1)'
  if have node && have npm && node -e "$check"; then return; fi
  if [[ ! -x $prefix/bin/npm ]]; then
    rm -rf "$prefix"
    install_node "$prefix"
  fi
  PATH=$prefix/bin:$PATH
}

lint_web() {
  need_node
  (
    # web/embed's build takes the same lock.
    exec 9<web
    flock 9
    need_npm_packages web
    cd web || exit
    npm run --silent generate
    npm run --silent check
    npm run --silent lint
  )
}

# print_links SERVER_PID [FLAG_OF_BERTH_SERVE...]
print_links() {
  local server=$1 flags=() deadline=$((SECONDS + 60)) links
  shift
  while (($#)); do
    case $1 in
      --data-dir | --config | --operator-key-file) flags+=("${1/operator-/}" "${2:-}") ;;
      --data-dir=* | --config=*) flags+=("$1") ;;
      --operator-key-file=*) flags+=("${1/operator-/}") ;;
    esac
    shift
  done
  # These would name another server.
  unset BERTH_URL BERTH_KEY BERTH_KEY_FILE
  while sleep 0.5 && kill -0 "$server" 2>/dev/null; do
    if links=$("$target/debug/berth" web "${flags[@]}" 2>&1); then
      printf '\n%s\n\n' "$links"
      return
    fi
    ((SECONDS < deadline)) || fail "there are no links to the dashboard and the canvas: $links"
  done
}
