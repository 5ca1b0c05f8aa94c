# The long runs, which are the ignored tests of the ordinary suites.

soak() {
  local suite=embedded numbers=
  while (($#)); do
    case $1 in
      --cluster | --large)
        [[ $suite == embedded ]] || fail "soak takes one of --cluster and --large"
        suite=${1#--}
        ;;
      --seed | --lifecycles | --minutes)
        [[ ${2:-} =~ ^[0-9]{1,18}$ ]] || fail "$1 takes a whole number of up to 18 digits"
        [[ $1 == --seed || $2 =~ [1-9] ]] || fail "$1 must be at least 1"
        numbers=${1#--}
        export "BERTH_SOAK_${numbers^^}=$2"
        shift
        ;;
      *) fail "soak has no option \`$1\`; see ./dev help" ;;
    esac
    shift
  done
  if [[ $suite == cluster ]]; then
    test_cluster soak:: -- --ignored --nocapture
    return
  fi
  [[ $suite == embedded || -z $numbers ]] || fail "soak --large takes no --$numbers"
  need_compiler
  need_embedded_runtime
  cargo test --workspace --locked --test e2e "${suite/embedded/soak}::" -- --ignored --nocapture --test-threads 1
}
