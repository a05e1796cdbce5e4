#!/usr/bin/env bash
# Builds the extensions that run on a CPU into FOLDER, with other flags or another compiler ($CXX).
# A Python that has FOLDER on PYTHONPATH then loads that build, however phi-lite is installed.
# usage: tools/build_cpu_variant.sh FOLDER FLAG...   (the flags must find Python's and NumPy's headers)
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1
shift
mkdir -p "$folder"

if [[ ! -d $folder/../nanobind ]]; then
  "${PYTHON:-python3}" -m pip install --quiet --target "$folder/.." --upgrade nanobind
fi
nanobind=$folder/../nanobind
cpu=backends/phi_lite_cpu/native

make --silent --jobs "$(getconf _NPROCESSORS_ONLN)" --file - <<EOF
CXX = ${CXX:-c++}
FLAGS = -std=c++17 -fPIC -fvisibility=hidden -ffp-contract=off -pthread $*
objects = \$(patsubst %.cpp,$folder/%.o,\$(wildcard \$1))
all: \$(patsubst %,$folder/%.so,phi_lite_cpu._native phi_lite_registry._dispatch \
  phi_lite._ops._checks phi_lite._torch.adapter._reader)
$folder/phi_lite_cpu._native.so: \$(call objects,$cpu/*/*.cpp) $folder/nanobind.o
$folder/phi_lite_registry._dispatch.so: \$(call objects,registry/native/*.cpp)
$folder/phi_lite._ops._checks.so: \$(call objects,phi_lite/_ops/native/*.cpp)
$folder/phi_lite._torch.adapter._reader.so: \$(call objects,phi_lite/_torch/adapter/native/*.cpp)
$folder/%.so: ; \$(CXX) \$(FLAGS) -shared \$^ -o \$@
$folder/nanobind.o: ; \$(CXX) \$(FLAGS) -O1 -fno-strict-aliasing -fno-sanitize=all \
  -I$nanobind/include -I$nanobind/ext/robin_map/include -c $nanobind/src/nb_combined.cpp -o \$@
$folder/%.o: %.cpp ; mkdir -p \$(@D) && \
  \$(CXX) \$(FLAGS) -MMD -MP -Iregistry/phi_lite_registry/include -I$cpu -I$nanobind/include -c \$< -o \$@
-include \$(shell find $folder -name '*.d' -not -path '$folder/root/*')
EOF

cat >"$folder/sitecustomize.py" <<'EOF'
import importlib.util
import os
import sys


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        library = os.path.join(os.path.dirname(__file__), f"{name}.so")
        if os.path.exists(library):
            return importlib.util.spec_from_file_location(name, library)


sys.meta_path.insert(0, Finder)
EOF
