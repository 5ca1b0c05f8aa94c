# Every check that runs no test, the quickest first.

actionlint_version=1.7.12
python_linters=(ruff==0.16.9 mypy==2.3.0)

lint() {
  local python=$tools/python/bin
  need_compiler
  need shellcheck
  need_actionlint
  need_python_linters
  cargo fmt --all --check
  shellcheck --external-sources --check-sourced dev .ci/run "$one_node"
  "$tools/actionlint/bin/actionlint"
  lint_browser
  lint_web
  lint_chart
  "$python/ruff" check --no-cache tests/cluster/node tests/harness/scripted
  "$python/ruff" format --no-cache --check tests/cluster/node tests/harness/scripted
  "$python/mypy" --strict --cache-dir "$target/mypy" tests/cluster/node tests/harness/scripted
  # Clippy has no use for the apps.
  export BERTH_BUILD_WEB=false
  # `--all-targets` leaves out the cluster suite, which has `test = false`.
  cargo clippy --workspace --locked --all-targets -- -D warnings
  cargo clippy --workspace --locked --test cluster -- -D warnings
}

need_actionlint() {
  local stem=https://github.com/rhysd/actionlint/releases/download/v$actionlint_version/actionlint_$actionlint_version
  need_tool actionlint "actionlint=$actionlint_version" "${stem}_linux_$(architecture).tar.gz" "${stem}_checksums.txt"
}

need_python_linters() {
  [[ ! -x $tools/python/bin/mypy ]] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  say "installing ${python_linters[*]} with pip into $tools/python"
  python3 -m venv --clear "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check "${python_linters[@]}"
}
