# The benchmarks of docs/performance.md, which are in tests/bench.

benchmarks=(embedded agent exec idle checkpoint durable transfer fleet kubernetes)
sandbox_agent=@sandbox-agent/cli-linux-x64@0.4.2
sandbox_agent_integrity=sha512-H9Rbqq0DRkCHvakzefJUDrDa2y+vJjlYd5/tefzKbQ34locE13TGNygRLxdEVXpBECjK9wVdBwTVEphQNsOcjw==

bench() {
  local chosen=() flags=() json=$target/bench.json parts=$target/bench name
  while (($#)); do
    if [[ $1 == --json ]]; then
      [[ ${2:--} != -* ]] || fail "--json takes a file"
      json=$(cd "$called_from" && realpath --canonicalize-missing "$2")
      [[ -d ${json%/*}/ && ! -d $json ]] || fail "--json takes a file in a directory that exists, not $json"
      shift
    elif [[ $1 == --help || $1 == -h ]]; then
      echo "Usage: ./dev bench [--quick] [--json FILE] [NAME...], of: ${benchmarks[*]}"
      return
    elif [[ $1 == --quick ]]; then
      flags+=("$1")
    elif [[ " ${benchmarks[*]} " == *" $1 "* ]]; then
      chosen+=("$1")
    else
      fail "bench has no \`$1\`; its benchmarks are ${benchmarks[*]}"
    fi
    shift
  done
  ((${#chosen[@]})) || chosen=("${benchmarks[@]}")
  need_compiler
  need_embedded_runtime
  need_web
  need jq
  rm -rf "$parts"
  mkdir -p "$parts"
  for name in "${benchmarks[@]}"; do
    [[ " ${chosen[*]} " == *" $name "* ]] || continue
    case $name in
      exec | idle) need_sandbox_agent ;;
      fleet) need_postgresql ;;
      # It comes last, so that its cluster takes no time from the others.
      kubernetes) need_bench_cluster ;;
    esac
    say "building and running $name"
    cargo bench --quiet --workspace --locked --bench bench -- "$name" --json "$parts/$name.json" "${flags[@]}"
    jq --slurp --compact-output --arg commit "$(git describe --always --dirty 2>/dev/null)" \
      '.[0] + {$commit, date: (now | todate), rows: map(.rows) | add}' "$parts"/*.json >"$json"
  done
  say "measured on $(jq --raw-output .hardware "$json"); every sample is in $json"
}

need_sandbox_agent() {
  local prefix=$tools/sandbox-agent
  export BERTH_BENCH_SANDBOX_AGENT=$prefix/package/bin/sandbox-agent
  [[ ! -x $BERTH_BENCH_SANDBOX_AGENT ]] || return 0
  [[ $(architecture) == amd64 ]] || fail "the peer of exec and idle, $sandbox_agent, runs only on x86-64"
  need_node
  say "installing $sandbox_agent with npm into $prefix"
  mkdir -p "$prefix"
  [[ $(cd "$prefix" && npm pack --json --loglevel error "$sandbox_agent" | jq --raw-output '.[0].integrity') == \
    "$sandbox_agent_integrity" ]] || fail "$sandbox_agent is not the package that it was"
  tar -xzf "$prefix"/*.tgz --directory "$prefix"
  chmod +x "$BERTH_BENCH_SANDBOX_AGENT"
}

need_bench_cluster() {
  local cluster image=localhost/berth-machine:bench
  cluster=$(choose_cluster)
  need_postgresql
  "need_$cluster"
  profile=release build_static berthd machine
  replace_image "$cluster" machine "$image"
  # shellcheck disable=SC2064 # $cluster is gone by the time that the trap runs
  "${cluster}_runs" || trap "${cluster}_down" EXIT
  "${cluster}_up"
  load_image "$cluster" "$image"
  export BERTH_TEST_IMAGE=$image BERTH_TEST_KUBECONFIG=$kubeconfig
}
