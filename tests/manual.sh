# Stands for the reader of a page, who waits for `ready`, opens another terminal, and presses Ctrl-C. Sourced by test_manual.py.
set -euo pipefail
running=

stop_stack() {
  [[ -z $running ]] || { kill "$running"; wait "$running"; running=; }
}

start_stack() {
  stop_stack
  : > ready.txt
  "$TICKSTACK_BIN" "$@" > ready.txt &
  running=$!
  until grep -q '^ready' ready.txt; do kill -0 "$running"; sleep 0.05; done
}

# For a block that takes a running stack for granted.
need_stack() {
  [[ -n $running ]] && return
  start_stack up -f given.yaml --data "$(mktemp -d -p .)" --clock 2024-01-02T15:00:00Z
  [[ -v TICKSTACK_CA_FILE ]] || "$TICKSTACK_BIN" feed --simulate --rows 200
}

tickstack() {
  case " $* " in
    " up "*) start_stack "$@" ;;
    *" --rows "*) "$TICKSTACK_BIN" "$@" ;;
    *" --watch "* | *" --simulate "* | " subscribe "*) timeout 1 "$TICKSTACK_BIN" "$@" || [[ $? == 124 ]] ;;
    *) "$TICKSTACK_BIN" "$@" ;;
  esac
}

curl() {
  command curl --silent --show-error --fail-with-body --noproxy '*' "$@"
}
