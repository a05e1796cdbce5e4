#!/usr/bin/env bash
# Builds the CPU extension into FOLDER with other flags or another compiler ($CXX). A Python that
# has FOLDER on PYTHONPATH then loads that build, however phi-lite is installed.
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
native=backends/phi_lite_cpu/native

make --silent --jobs "$(getconf _NPROCESSORS_ONLN)" --file - <<EOF
CXX = ${CXX:-c++}
FLAGS = -std=c++17 -fPIC -fvisibility=hidden -pthread $*
SOURCES = \$(wildcard $native/*/*.cpp)
OBJECTS = \$(SOURCES:$native/%.cpp=$folder/%.o) $folder/nanobind.o
$folder/_native.so: \$(OBJECTS) ; \$(CXX) \$(FLAGS) -shared \$^ -o \$@
$folder/nanobind.o: ; \$(CXX) \$(FLAGS) -O1 -fno-strict-aliasing -fno-sanitize=all \
  -I$nanobind/include -I$nanobind/ext/robin_map/include -c $nanobind/src/nb_combined.cpp -o \$@
$folder/%.o: $native/%.cpp ; mkdir -p \$(@D) && \
  \$(CXX) \$(FLAGS) -MMD -MP -I$native -I$nanobind/include -c \$< -o \$@
-include \$(OBJECTS:.o=.d)
EOF

cat >"$folder/sitecustomize.py" <<'EOF'
import importlib.util
import os
import sys


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name == "phi_lite_cpu._native":
            library = os.path.join(os.path.dirname(__file__), "_native.so")
            return importlib.util.spec_from_file_location(name, library)


sys.meta_path.insert(0, Finder)
EOF
