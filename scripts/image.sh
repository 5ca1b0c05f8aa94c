# The images of the cluster suite: with Docker for kind, and without a registry otherwise.

image=localhost/berth-machine:test
server_image=localhost/berth:test
# Stands for a user's own image: git and a shell, and nothing of Berth's.
bare_image=localhost/berth-bare:test
# Of cargo. Empty stands for the debug build.
profile=
image_context=$target/image
base_image=localhost/berth-base:bookworm

images() {
  need_compiler
  need_builder
  build_images "$builder"
  say "built $server_image and $image"
}

# Only the slow layers, which need no compiler.
image_packages() {
  need_builder
  build_packages "$builder"
}

need_builder() {
  builder=one_node
  if docker info &>/dev/null; then builder=kind; else need_buildah; fi
}

# Debian's buildah only recommends the runtime that its RUN steps need.
need_buildah() { need buildah runc mmdebstrap jq; }

# build_images CLUSTER [COMMAND...]
# The images' packages install while COMMAND runs and Rust compiles.
build_images() {
  local packages status=0
  need_web
  say "building $server_image and $image"
  build_packages "$1" &
  packages=$!
  { "${@:2}" && build_programs; } || status=$?
  wait "$packages"
  ((status == 0)) || exit "$status"
  replace_image "$1" server "$server_image"
  replace_image "$1" machine "$image"
}

# replace_image CLUSTER server|machine IMAGE
# Removes the earlier build, or each run would leave one behind.
replace_image() {
  local tool=(as_root buildah) before
  [[ $1 != kind ]] || tool=(docker)
  before=$("${tool[@]}" images --quiet "$3" 2>/dev/null) || true
  build_image "$1" "$2" --tag "$3"
  # It fails for one that is still in use, which may stay.
  [[ -z $before || $before == $("${tool[@]}" images --quiet "$3") ]] || "${tool[@]}" rmi "$before" &>/dev/null || true
}

# The slow layers. Their tags keep them in the builder's cache.
build_packages() {
  build_image "$1" server --target system --tag "$bare_image"
  build_image "$1" machine --target tools --tag "${image%:*}:tools"
}

build_programs() {
  build_static berth server && build_static berth-arbiter server && build_static berthd server machine
}

# build_static PROGRAM IMAGE...
# Only the last link differs from the ordinary build of $profile, so no dependency is compiled again.
build_static() {
  local name
  cargo rustc --locked --profile "${profile:-dev}" --bin "$1" -- -C target-feature=+crt-static -C strip=symbols || return
  # The next ordinary build puts the dynamic one back under this name.
  for name in "${@:2}"; do install -D "$target/${profile:-debug}/$1" "$image_context/$name/$1" || return; done
}

# build_image CLUSTER server|machine [FLAG...]
build_image() {
  local context=$image_context/$2 flags=("${@:3}") node
  mkdir -p "$context"
  cp -p "images/$2"/* "$context"
  flags+=(--quiet --file "$context/Containerfile")
  [[ -z ${NODE_EXTRA_CA_CERTS:-} ]] || flags+=(--secret "id=ca,src=$NODE_EXTRA_CA_CERTS")
  if [[ $1 == kind ]]; then
    docker build "${flags[@]}" "$context" >/dev/null
    return
  fi
  need_base_image
  if [[ $2 == machine ]]; then
    node=$(need_node_image)
    flags+=(--build-arg "NODE=$node")
  fi
  # Without the host's network, buildah leaves a bridge and firewall rules behind.
  as_root buildah build --layers --pull-never --network host --build-arg "BASE=$base_image" \
    "${flags[@]}" "$context" >/dev/null
}

# Debian from its packages, in place of the image that a registry would give.
need_base_image() {
  local root=$target/base.tar
  has_image "$base_image" && return
  say "making $base_image from Debian's packages"
  [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || install_packages debian-archive-keyring
  as_root mmdebstrap --quiet --variant=apt bookworm "$root"
  image_of "$root" / "$base_image"
  rm -f "$root"
}

# Likewise Node.js from conda-forge, at the Containerfile's version. Prints the image's name.
need_node_image() {
  local prefix=$target/node version
  version=$(sed -n 's/^ARG NODE=.*:\([0-9.]*\)-.*/\1/p' images/machine/Containerfile)
  echo "localhost/berth-node:$version"
  has_image "localhost/berth-node:$version" && return
  have micromamba || fail "the machine image needs a Docker that you may use, or micromamba to get Node.js"
  say "making localhost/berth-node:$version from conda-forge's packages"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "nodejs=$version" >/dev/null
  image_of "$prefix" /usr/local "localhost/berth-node:$version"
  rm -rf "$prefix"
}

has_image() { as_root buildah inspect --type image "$1" &>/dev/null; }

# image_of DIRECTORY_OR_TAR DESTINATION IMAGE
image_of() {
  local container
  container=$(as_root buildah from scratch)
  as_root buildah add --quiet "$container" "$1" "$2" >/dev/null
  as_root buildah commit --quiet --rm "$container" "$3" >/dev/null
}

# load_images CLUSTER
load_images() {
  local name
  for name in "$server_image" "$bare_image" "$image"; do load_image "$1" "$name"; done
  export BERTH_TEST_IMAGE=$image BERTH_TEST_SERVER_IMAGE=$server_image BERTH_TEST_BARE_IMAGE=$bare_image
}

# load_image CLUSTER IMAGE
load_image() {
  if [[ $1 == kind ]]; then kind load docker-image --name "$kind_cluster" "$2"; else load_missing_layers "$2"; fi
}

# An OCI layout keeps the layers between runs, and containerd is sent only those that it lacks.
load_missing_layers() {
  local layout=$target/oci/${1//[\/:]/-} manifest blobs present
  mkdir -p "$layout/blobs/sha256"
  rm -f "$layout/index.json"
  seed_layout "$1" "$layout"
  as_root buildah push --quiet "$1" "oci:$layout:$1"
  ((EUID == 0)) || as_root chown --recursive "$EUID" "$layout"
  manifest=$(jq --raw-output '.manifests[0].digest' "$layout/index.json")
  blobs=$(echo "$manifest" && jq --raw-output '.config.digest, .layers[].digest' "$layout/blobs/${manifest/://}")
  blobs=$(cut --delimiter : --fields 2 <<<"$blobs" | sort --unique)
  present=$(as_root "$one_node" exec ctr --namespace k8s.io content list --quiet | cut --delimiter : --fields 2 | sort)
  find "$layout/blobs/sha256" -type f -printf '%f\n' | sort | comm -23 - <(echo "$blobs") |
    (cd "$layout/blobs/sha256" && xargs --no-run-if-empty rm)
  comm -23 <(echo "$blobs") <(echo "$present") | sed 's|^|blobs/sha256/|' |
    tar --create --directory "$layout" oci-layout index.json --files-from - |
    as_root "$one_node" load /dev/stdin >/dev/null
}

# seed_layout IMAGE LAYOUT
# On every push buildah compresses each layer that the layout lacks in its plain form. That is quick
# only for the last one, which holds Berth's programs.
seed_layout() {
  local layers layer
  layers=$(as_root buildah inspect --type image "$1" | jq --raw-output '.OCIv1.rootfs.diff_ids[:-1][]')
  for layer in $layers; do
    [[ ! -e $2/blobs/${layer/://} ]] || continue
    as_root buildah push --quiet --disable-compression "$1" "dir:$2.plain"
    as_root find "$2.plain" -name '[0-9a-f]*' -type f -exec mv --target-directory "$2/blobs/sha256" {} +
    as_root rm -r "$2.plain"
    return
  done
}
