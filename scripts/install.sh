# Installing what a command lacks: system packages with apt, and single programs into target/tools.

gitea_version=1.25.5
apparmor_profile=/etc/apparmor.d/berth-bwrap

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || fail "this needs root, and there is no sudo: $*"
    sudo env "PATH=$PATH:/usr/sbin:/sbin" "$@"
  fi
}

install_packages() {
  have apt-get || fail "install these, or what your system calls them, and run this again: $*"
  say "installing with apt: $*"
  update_apt
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends "$@" >/dev/null
}

update_apt() {
  mkdir -p "$target"
  (
    # apt waits for the lock on its packages but not for that on its lists, and CI runs two commands at once.
    flock 9
    # One broken source among many fails the update, and need not stop an install.
    as_root apt-get -qq update || say "apt's lists may be out of date"
  ) 9>"$target/apt.lock"
}

# need PROGRAM[:PACKAGE]...
need() {
  local wanted missing=()
  for wanted; do
    have "${wanted%:*}" || missing+=("${wanted#*:}")
  done
  ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
}

need_compiler() {
  have cargo || fail "Berth needs Rust 1.95 or later, and there is no cargo on PATH; rustup installs it"
  need cc:build-essential make:build-essential
}

# need_npm_packages DIRECTORY
need_npm_packages() {
  local installed=$1/node_modules/.installed-lock.json
  ! cmp --silent "$1/package-lock.json" "$installed" || return 0
  say "installing with npm into $1/node_modules"
  (cd "$1" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null)
  cp "$1/package-lock.json" "$installed"
}

need_embedded_runtime() {
  need git bwrap:bubblewrap slirp4netns
  bubblewrap_works && return
  if [[ $(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null) == 1 ]]; then
    offer_apparmor_profile
    bubblewrap_works && return
  fi
  say "bubblewrap cannot isolate a machine here; \`berth doctor\` says why and how to mend it"
}

bubblewrap_works() { bwrap --unshare-all --ro-bind / / true 2>/dev/null; }

offer_apparmor_profile() {
  local answer=
  say "AppArmor keeps bubblewrap from making the user namespace that isolates a machine."
  say "A profile can lift that for bwrap alone, for every user of this computer."
  [[ ! -t 0 ]] || read -r -p "Install it as $apparmor_profile? [y/N] " answer
  [[ $answer == [yY]* ]] || fail "nothing was changed; \`./dev apparmor\` installs the profile"
  install_apparmor_profile
}

install_apparmor_profile() {
  [[ -e /etc/apparmor.d/abi/4.0 ]] || fail "this system has no AppArmor 4, so it needs no profile"
  say "installing $apparmor_profile; to undo, unload it with \`apparmor_parser -R\` and delete it"
  as_root install --mode 644 scripts/bwrap.apparmor "$apparmor_profile"
  as_root apparmor_parser --replace "$apparmor_profile"
}

# The tests start servers of their own, and need only the programs.
need_postgresql() {
  have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_packages postgresql
}

need_gitea() {
  local url
  url=https://dl.gitea.com/gitea/$gitea_version/gitea-$gitea_version-linux-$(architecture)
  need_tool gitea "gitea=$gitea_version" "$url" "$url.sha256"
}

# need_tool PROGRAM CONDA_PACKAGE URL CHECKSUMS_URL
# Leaves $tools/PROGRAM/bin/PROGRAM: from conda-forge where there is micromamba, else from its makers.
need_tool() {
  local program=$1 package=$2 prefix=$tools/$1
  [[ ! -x $prefix/bin/$program ]] || return 0
  rm -rf "$prefix"
  if have micromamba; then
    say "installing $package from conda-forge into $prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >/dev/null
  else
    say "downloading $3 into $prefix"
    download "$prefix/bin/$program" "$3" "$4"
  fi
}

# download FILE URL CHECKSUMS_URL, where URL is the program or a .tar.gz that holds it.
download() {
  local file=$1 url=$2 checksums checksum member
  need curl
  mkdir -p "$(dirname "$file")"
  curl --fail --silent --show-error --location --retry 3 --output "$file.download" "$url"
  checksums=$(curl --fail --silent --show-error --location --retry 3 "$3")
  read -r checksum _ < <(if have sha256sum; then sha256sum; else shasum -a 256; fi <"$file.download")
  [[ $checksums == *"$checksum"* ]] || fail "the SHA-256 of $url is not in $3; run this again"
  if [[ $url == *.tar.gz ]]; then
    member=$(tar -tzf "$file.download" | grep -E "(^|/)$(basename "$file")\$")
    tar -xzOf "$file.download" "$member" >"$file.unpacked"
    mv "$file.unpacked" "$file.download"
  fi
  chmod +x "$file.download"
  mv "$file.download" "$file"
}

system() { uname -s | tr '[:upper:]' '[:lower:]'; }

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) uname -m ;;
  esac
}
