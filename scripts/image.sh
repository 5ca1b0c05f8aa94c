# The machine image of the cluster suite: with Docker for kind, and without a registry otherwise.

image=localhost/berth-machine:test
image_context=$target/image
containerfile=images/machine/Containerfile
base_image=localhost/berth-base:bookworm

# Only the last link differs from the ordinary build, so no dependency is compiled again.
build_static_daemon() {
  cargo rustc --locked --bin berthd -- -C target-feature=+crt-static
  # The next ordinary build puts the dynamic one back under this name.
  install -D "$target/debug/berthd" "$image_context/berthd"
}

# build_image CLUSTER [FLAG...]
build_image() {
  mkdir -p "$image_context"
  if [[ $1 == kind ]]; then
    docker build --quiet --file "$containerfile" "${@:2}" "$image_context" >/dev/null
  else
    need_base_image
    # Without the host's network, buildah leaves a bridge and firewall rules behind.
    as_root buildah build --quiet --layers --pull-never --network host --build-arg "BASE=$base_image" \
      --file "$containerfile" "${@:2}" "$image_context" >/dev/null
  fi
}

# Debian from its packages, in place of the image that a registry would give.
need_base_image() {
  local root=$target/base.tar container
  as_root buildah inspect --type image "$base_image" &>/dev/null && return
  say "making $base_image from Debian's packages"
  [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || install_packages debian-archive-keyring
  as_root mmdebstrap --quiet --variant=apt bookworm "$root"
  container=$(as_root buildah from scratch)
  as_root buildah add --quiet "$container" "$root" / >/dev/null
  as_root buildah commit --quiet --rm "$container" "$base_image" >/dev/null
  rm -f "$root"
}

# load_image CLUSTER
load_image() {
  local archive=$target/machine.tar
  if [[ $1 == kind ]]; then
    kind load docker-image --name "$kind_cluster" "$image"
  else
    rm -f "$archive"
    as_root buildah push --quiet "$image" "docker-archive:$archive:$image"
    # Or each run would leave an image behind. The layers under the daemon have a tag of their own.
    as_root buildah rmi "$image" >/dev/null
    as_root "$one_node" load "$archive" >/dev/null
    rm -f "$archive"
  fi
}
