#!/usr/bin/env bash
# Cross-compiles the CPU kernels for Arm64 and runs their tests under qemu.
# Needs Debian with qemu-user and g++-aarch64-linux-gnu. An Arm64 Python and its wheels are
# unpacked under build/; nothing is installed on the system.
set -euo pipefail
cd "$(dirname "$0")/.."
for tool in qemu-aarch64 aarch64-linux-gnu-g++ apt-get; do
  if ! command -v $tool >/dev/null; then
    echo "test_aarch64.sh: no $tool. On Debian: apt-get install qemu-user g++-aarch64-linux-gnu" >&2
    exit 2
  fi
done
folder=$PWD/build/variants/aarch64
root=$folder/root

if [[ ! -f $root/complete ]]; then
  mkdir -p "$folder"/apt/{lists,archives}/partial "$root"
  apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::Cache="$folder/apt"
    -oDir::State="$folder/apt" -oDir::State::status=/dev/null -oDebug::NoLocking=1)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$folder"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
  [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"
fi
version=$(basename "$(readlink "$root/usr/bin/python3")")
if [[ ! -f $root/complete ]]; then
  "${PYTHON:-python3}" -m pip install --quiet --upgrade --target "$root/site" --only-binary :all: \
    --python-version "${version#python}" --platform manylinux_2_28_aarch64 \
    --platform manylinux2014_aarch64 numpy ml_dtypes rich typing-extensions pytest \
    pytest-timeout hypothesis
  touch "$root/complete"
fi

CXX=aarch64-linux-gnu-g++ tools/build_cpu_variant.sh "$folder" -O3 -idirafter "$root/usr/include" \
  -I"$root/usr/include/$version" -I"$root/site/numpy/_core/include"

# The script passes itself off as the interpreter, so that the tests can start more of them.
python=$folder/python3
cat >"$python" <<EOF
#!/bin/sh
PYTHONHOME="$root/usr" exec qemu-aarch64 -L "$root" -0 "$python" "$root/usr/bin/python3" "\$@"
EOF
chmod +x "$python"
export PYTHONPATH=$folder:$root/site:$PWD:$PWD/registry:$PWD/backends:$PWD/tests

"$python" -c "from phi_lite_cpu import _native; assert _native.supported_isas() == ['portable']"
# qemu 7 aborts when the forked child of a threaded process starts a thread. Without os.fork, the
# conformance kit leaves out the checks that do so.
"$python" -c "import os, runpy; del os.fork; runpy.run_module('phi_lite', run_name='__main__')" \
  check cpu --quick
"$python" -m pytest -q tests/cpu/test_{fuzz,bounds,races,rare_paths}.py -k "not avx"
