# The cluster suite and the disposable cluster under it: kind where Docker works, else tests/cluster/node.

kind_version=0.30.0
kubectl_version=1.34.3
kind_cluster=berth-test
one_node=tests/cluster/node/cluster
# Everything here names this file, so the caller's own kubeconfig is never written or relied on.
kubeconfig=$target/kubeconfig

test_cluster() {
  local cluster
  need_compiler
  need git openssl
  need_postgresql
  need_gitea
  if [[ ${1:-} == --context ]]; then
    use_context "${2:?--context takes the name of a kubectl context}"
    shift 2
  else
    cluster=$(choose_cluster)
    "need_$cluster"
    build_all "$cluster"
    # A cluster that was already there is left there.
    # shellcheck disable=SC2064 # $cluster is gone by the time that the trap runs
    "${cluster}_runs" || trap "${cluster}_down" EXIT
    "${cluster}_up"
    load_images "$cluster"
    load_backing_image "$cluster"
  fi
  need_helm
  BERTH_TEST_KUBECONFIG=$kubeconfig cargo test --workspace --locked --test cluster "$@"
}

cluster_up() {
  local cluster
  cluster=$(choose_cluster)
  "need_$cluster"
  "${cluster}_up"
  say "to look inside: $(command -v kubectl) --kubeconfig $kubeconfig get pods --all-namespaces"
}

cluster_down() {
  local cluster
  cluster=$(choose_cluster)
  "need_$cluster"
  "${cluster}_down"
}

choose_cluster() {
  if docker info &>/dev/null; then
    echo kind
  elif [[ -d /sys/fs/cgroup/memory ]]; then
    echo one_node
  else
    fail "the cluster suite needs a Docker that you may use, or cgroup v1; or name a cluster with --context"
  fi
}

build_all() { build_images "$1" cargo test --workspace --locked --test cluster --no-run; }

use_context() {
  [[ -n ${BERTH_TEST_IMAGE:-} && -n ${BERTH_TEST_SERVER_IMAGE:-} && -n ${BERTH_TEST_BARE_IMAGE:-} &&
    -n ${BERTH_TEST_HOST:-} ]] ||
    fail "set BERTH_TEST_IMAGE, BERTH_TEST_SERVER_IMAGE and BERTH_TEST_BARE_IMAGE to images that $1 can pull," \
      "and BERTH_TEST_HOST to an address of this computer that its Pods can reach"
  need_kubectl
  # The copy may hold real credentials.
  trap 'rm -f "$kubeconfig"' EXIT
  kubectl config view --context "$1" --minify --flatten | write_kubeconfig
}

write_kubeconfig() { mkdir -p "$target" && rm -f "$kubeconfig" && (umask 077 && cat >"$kubeconfig"); }

need_kubectl() {
  local url
  have kubectl && return
  url=https://dl.k8s.io/release/v$kubectl_version/bin/$(system)/$(architecture)/kubectl
  need_tool kubectl "kubernetes-client=$kubectl_version" "$url" "$url.sha256"
  PATH=$tools/kubectl/bin:$PATH
}

need_kind() {
  local url
  need_kubectl
  url=https://github.com/kubernetes-sigs/kind/releases/download/v$kind_version/kind-$(system)-$(architecture)
  need_tool kind "kubernetes-kind=$kind_version" "$url" "$url.sha256sum"
  PATH=$tools/kind/bin:$PATH
}

kind_runs() { kind get clusters 2>/dev/null | grep -Fx "$kind_cluster" >/dev/null; }

kind_up() {
  kind_runs || kind create cluster --name "$kind_cluster" --kubeconfig "$kubeconfig" --wait 3m --config - <<END
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    podPidsLimit: 1024
END
  kind get kubeconfig --name "$kind_cluster" | write_kubeconfig
  # Pods reach this computer at the IPv4 gateway of kind's network.
  BERTH_TEST_HOST=$(docker network inspect kind --format '{{range .IPAM.Config}}{{println .Gateway}}{{end}}' | grep -F .)
  export BERTH_TEST_HOST
}

kind_down() { kind delete cluster --quiet --name "$kind_cluster" --kubeconfig "$kubeconfig"; }

need_one_node() {
  need_buildah
  as_root "$one_node" install
  PATH=$("$one_node" programs):$PATH
}

one_node_runs() { as_root "$one_node" kubeconfig &>/dev/null; }

one_node_up() {
  one_node_runs || say "starting a one-node Kubernetes"
  as_root "$one_node" up
  as_root "$one_node" kubeconfig | write_kubeconfig
  BERTH_TEST_HOST=$("$one_node" host)
  export BERTH_TEST_HOST
}

one_node_down() { as_root "$one_node" down; }
