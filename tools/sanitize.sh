#!/usr/bin/env bash
# Runs the dispatcher and the CPU kernels under GCC's sanitizers, with a Python that has phi-lite and pytest.
#   address: the conformance cases, the fuzzer, and the tests of the call path, the CPU and the bridge, under ASan and UBSan
#   thread:  the thread pool and the fuzzer's threaded calls, under TSan
# usage: tools/sanitize.sh [address|thread]...   (default: both)
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
compiler=${CXX:-g++}
headers=$("$python" -c 'import numpy, sysconfig
print("-I" + numpy.get_include(), "-I" + sysconfig.get_path("include"))')

# Python itself is not instrumented, so the runtime is preloaded, and libstdc++ so that the runtime
# finds the exception functions. A fixed address layout suits runtimes older than the kernel.
sanitized() {
  local runtime=$1 folder=$PWD/build/variants/$1
  shift
  setarch --addr-no-randomize env PYTHONPATH="$folder:$PWD/tests" \
    LD_PRELOAD="$("$compiler" -print-file-name="lib$runtime.so") $("$compiler" -print-file-name=libstdc++.so)" \
    "$python" "$@"
}

build() {
  CXX=$compiler tools/build_cpu_variant.sh "build/variants/$1" -O1 -g1 "$headers" "${@:2}"
  sanitized "$1" -c "from phi_lite_cpu import _native; assert '/$1/' in _native.__file__"
}

address() {
  export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
  build asan -fsanitize=address,undefined -fno-sanitize-recover=all
  sanitized asan -m phi_lite check cpu
  sanitized asan -m cpu.fuzzer 10000 5000
  # The sanitizer's own memory would count against the bound on extra memory.
  sanitized asan -m pytest -q --capture=sys tests/cpu -k "not extra_memory"
  sanitized asan -m pytest -q --capture=sys tests/registry tests/ops tests/stress/test_concurrency.py \
    tests/frameworks/test_torch_{native,tensors}.py -k "not dask and not xpu"
  # The bridge is compiled at first use, so here it is instrumented too.
  CXX="env -u LD_PRELOAD $compiler -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all" \
    PHI_LITE_CACHE_DIR=build/variants/asan sanitized asan -m pytest -q --capture=sys \
    tests/aten/test_{gate,indexing_fuzz,kernels,memory}.py tests/torch_device/test_{serving,tensors}.py \
    -k "not peak and not ulimit and not idle_memory and not fresh_memory and not other_sizes and not out_of_memory"
}

thread() {
  # The pool's last trimmer thread ends by itself, and is joined only before a fork.
  export TSAN_OPTIONS=halt_on_error=1:report_thread_leaks=0 OPENBLAS_NUM_THREADS=1
  build tsan -fsanitize=thread
  sanitized tsan -m cpu.fuzzer 20000 2000
  sanitized tsan -m pytest -q --capture=sys tests/cpu/test_threads.py -k "many_callers or index_order"
  sanitized tsan -m pytest -q --capture=sys tests/cpu/test_pool.py -k "threads_never or forked"
}

(($#)) || set -- address thread
for check in "$@"; do
  case $check in
    address | thread) "$check" ;;
    *) echo "sanitize.sh: unknown check '$check'. Use address or thread." >&2 && exit 2 ;;
  esac
done
