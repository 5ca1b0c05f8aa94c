# The main job on the embedded default, in a data directory that is thrown away afterwards.

# shellcheck disable=SC2016 # expanded in the machine
demo_work='
mkdir -p src node_modules/left-pad
echo "Written by user $(id -u) in a machine that no longer exists." >README.md
echo "echo Hello from the clone." >src/hello.sh
echo "reinstallable" >node_modules/left-pad/index.js
find . -type f -not -path "./.git/*"
'

demo() {
  need_embedded_runtime
  build
  demo_directory=$(mktemp --directory --tmpdir berth-demo-XXXXXX)
  trap 'rm -rf "$demo_directory"' EXIT
  # Settings meant for a real installation must not send the demo there.
  unset "${!BERTH_@}"
  export BERTH_DATA_DIR=$demo_directory/data

  heading "Open a machine, write files in it, push them, and destroy it"
  show berth run demo -- sh -c "$demo_work"

  heading "Open the project again: a new machine, with the same files"
  show berth run demo -- sh -c 'cat README.md && date >NOTES.txt'

  heading "What is left is an ordinary repository"
  show git clone --quiet "$BERTH_DATA_DIR"/repositories/*.git "$demo_directory/clone"
  cd "$demo_directory/clone" || exit
  show git --no-pager log --stat --format='%h %s'
  show cat README.md
  show sh src/hello.sh
}

heading() { printf '\n== %s\n' "$1"; }

# Prints a command as it could be typed, and runs it.
show() {
  local word line=\$
  for word; do
    if [[ $word == *[[:space:]]* ]]; then line+=" '$word'"; else line+=" $word"; fi
  done
  echo "$line"
  PATH=$target/debug:$PATH "$@"
}
