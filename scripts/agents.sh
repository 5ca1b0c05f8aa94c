# The agent CLIs of the machine image, for embedded machines: BERTH_TOOLS=target/tools/agents shows them.

node_version=22.22.3

need_agents() {
  local prefix=$tools/agents name
  # The lock file is copied last, so an install that was cut short is made again.
  ! cmp --silent images/machine/package-lock.json "$prefix/installed.json" || return 0
  rm -rf "$prefix"
  mkdir -p "$prefix/bin"
  install_node "$prefix/node"
  say "installing the agent CLIs with npm into $prefix"
  cp images/machine/package{,-lock}.json "$prefix"
  PATH=$prefix/node/bin:$PATH npm ci --prefix "$prefix" --ignore-scripts --no-audit --no-fund \
    --no-update-notifier --loglevel error >/dev/null
  rm -rf "$prefix"/node_modules/@anthropic-ai/*-musl
  for name in claude-agent-acp codex codex-acp gemini; do ln -s "../node_modules/.bin/$name" "$prefix/bin"; done
  for name in node npm npx; do ln -s "../node/bin/$name" "$prefix/bin"; done
  (cd "$prefix/bin" && ln -s ../node_modules/@anthropic-ai/claude-agent-sdk-linux-*/claude .)
  # Root's machines run as another user.
  chmod -R a+rX "$prefix"
  cp images/machine/package-lock.json "$prefix/installed.json"
}

# install_node PREFIX: from conda-forge where there is micromamba, else from its makers.
install_node() {
  local release=https://nodejs.org/dist/v$node_version processor
  if have micromamba; then
    say "installing Node.js $node_version from conda-forge into $1"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
      "nodejs=$node_version" >/dev/null
  else
    say "downloading Node.js $node_version into $1"
    need xz:xz-utils
    processor=$(architecture)
    download "$1/archive" "$release/node-v$node_version-linux-${processor/amd64/x64}.tar.xz" "$release/SHASUMS256.txt"
    tar -xJf "$1/archive" --directory "$1" --strip-components 1 --no-same-owner
    rm "$1/archive"
  fi
}
