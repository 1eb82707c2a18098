# shellcheck shell=bash
# How many compilers may run at once.

available_mib() {
  local available limit file
  available=$(awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo)
  # In a container, /proc/meminfo describes the host.
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    if [[ -r $file ]] && limit=$(<"$file") && [[ $limit =~ ^[0-9]+$ ]] && ((limit >> 20 < available)); then
      available=$((limit >> 20))
    fi
  done
  echo "$available"
}

# One for each core, as far as memory allows: a file that includes MLIR takes up to a gibibyte, and a link more.
default_jobs() {
  local cores fitting
  cores=$(nproc)
  fitting=$(($(available_mib) / 1536))
  echo $((fitting < 1 ? 1 : fitting < cores ? fitting : cores))
}

check_jobs() { [[ $1 =~ ^[1-9][0-9]*$ ]] || fail_usage "--jobs needs a positive number"; }
