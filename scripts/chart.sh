# The Helm chart: checking it, installing it on the disposable cluster, and what its tests stand on.

helm_version=4.2.0
prometheus_version=3.5.0
chart=charts/berth
chart_tests=tests/cluster/chart
backing_image=localhost/berth-backing:test

lint_chart() {
  need_helm
  need_promtool
  helm lint --strict --quiet "$chart" --set image.repository=server,machines.image.repository=machine
  helm lint --strict --quiet "$chart" --values "$chart_tests/everything.yaml"
  "$tools/promtool/bin/promtool" check rules "$chart/files/alerts.yaml"
  "$tools/promtool/bin/promtool" test rules "$chart_tests/alerts.test.yaml"
}

# up_cluster [HELM_FLAG...]
up_cluster() {
  local cluster
  cluster=$(choose_cluster)
  "need_$cluster"
  need_helm
  if [[ $(system) == linux ]]; then
    need_compiler
    build_images "$cluster"
  else
    build_images_in_docker
  fi
  "${cluster}_up"
  load_images "$cluster"
  export KUBECONFIG=$kubeconfig
  kubectl get namespace berth &>/dev/null || kubectl create namespace berth >/dev/null
  if [[ -z $(kubectl get storageclasses --output name) ]] && ! kubectl get persistentvolume berth &>/dev/null; then
    kubectl --namespace berth wait --for create serviceaccount/default >/dev/null
    sed "s|NAMESPACE|berth|; s|IMAGE|$server_image|" "$chart_tests/volume.yaml" | kubectl apply --filename - >/dev/null
  fi
  # The tags stay the same from build to build, so an annotation has the new server started.
  helm upgrade --install berth "$chart" --namespace berth --wait --timeout 5m \
    --set "image.repository=${server_image%:*},image.tag=${server_image##*:}" \
    --set "machines.image.repository=${image%:*},machines.image.tag=${image##*:}" \
    --set-string "pod.annotations.built=$(date +%s)" "$@"
  say "for the commands above, first run:"
  printf '  export KUBECONFIG=%q PATH=%q:%q:%q:"%s"\n' "$kubeconfig" \
    "$(dirname "$(command -v kubectl)")" "$(dirname "$(command -v helm)")" "$target/debug" "\$PATH"
  say "or, with no berth on this computer: kubectl --namespace berth exec deploy/berth -- berth run demo -- ls -a"
  say "\`./dev cluster down\` removes it all, repositories included"
}

# Berth is for Linux, so elsewhere it is compiled in a container. The volume berth-build keeps the work.
build_images_in_docker() {
  say "building $server_image and $image in Docker"
  mkdir -p "$image_context"
  docker run --rm --volume berth-build:/build "node:$node_version-bookworm-slim" \
    sh -c 'rm -rf /build/node && cp -a /usr/local /build/node'
  docker run --rm --interactive --workdir /work --volume "$PWD:/source:ro" --volume berth-build:/build \
    --volume "$image_context:/out" --env CARGO_HOME=/build/cargo --env CARGO_TARGET_DIR=/build \
    --env BERTH_BUILD_WEB=true --env npm_config_cache=/build/npm rust:1.95-bookworm sh -e <<'END'
PATH=/build/node/bin:$PATH
# npm writes beside the sources, and the packages that it installs are for Linux.
tar -c -C /source --exclude ./target --exclude ./.git --exclude node_modules . | tar -x
for program in berth berthd berth-arbiter; do
  cargo rustc --locked --bin $program -- -C target-feature=+crt-static -C strip=symbols </dev/null
  install -D /build/debug/$program /out/server/$program
done
install -D /build/debug/berthd /out/machine/berthd
END
  build_packages kind
  build_image kind server --tag "$server_image"
  build_image kind machine --tag "$image"
}

# load_backing_image CLUSTER
load_backing_image() {
  local context=$image_context/backing flags
  flags=(--quiet --file "$context/Containerfile" --tag "$backing_image" "$context")
  mkdir -p "$context"
  cp -p "$chart_tests"/backing/* "$tools/gitea/bin/gitea" "$context"
  if [[ $1 == kind ]]; then
    docker build "${flags[@]}" >/dev/null
    kind load docker-image --name "$kind_cluster" "$backing_image"
  else
    as_root buildah build --layers --pull-never --network host --build-arg "BASE=$base_image" "${flags[@]}" >/dev/null
    load_missing_layers "$backing_image"
  fi
  export BERTH_TEST_BACKING_IMAGE=$backing_image
}

need_helm() {
  local url
  have helm && return
  url=https://get.helm.sh/helm-v$helm_version-$(system)-$(architecture).tar.gz
  need_tool helm "kubernetes-helm=$helm_version" "$url" "$url.sha256sum"
  PATH=$tools/helm/bin:$PATH
}

# conda-forge has none. Debian's package is only unpacked, since installing it would start a server.
need_promtool() {
  local prefix=$tools/promtool package=prometheus
  local stem=https://github.com/prometheus/prometheus/releases/download/v$prometheus_version
  [[ ! -x $prefix/bin/promtool ]] || return 0
  rm -rf "$prefix"
  if have apt-get; then
    update_apt
    [[ -z $(apt-cache show promtool 2>/dev/null) ]] || package=promtool
    say "unpacking promtool from the apt package $package into $prefix"
    mkdir -p "$prefix"
    (cd "$prefix" && apt-get -qq download "$package")
    dpkg-deb --fsys-tarfile "$prefix"/*.deb | tar -x -C "$prefix" --strip-components 2 ./usr/bin/promtool
    rm "$prefix"/*.deb
  else
    say "downloading promtool from $stem into $prefix"
    download "$prefix/bin/promtool" "$stem/prometheus-$prometheus_version.$(system)-$(architecture).tar.gz" \
      "$stem/sha256sums.txt"
  fi
}
