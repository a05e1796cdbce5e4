#!/usr/bin/env bash
# Runs the tests of the ops, the registry, the command line and the PyTorch side against the oldest
# versions that the docs name: the `oldest` group of pyproject.toml.
# usage: tools/test_oldest.sh [PYTEST_OPTION]...   (needs uv)
set -euo pipefail
cd "$(dirname "$0")/.."
env=$PWD/build/oldest

uv venv --quiet --allow-existing --python "${PYTHON:-python3}" "$env"
# The build is isolated, so it uses the newest NumPy, as a release's would.
uv pip install --quiet --python "$env" --group oldest --group test --reinstall-package phi-lite .
# Python must find the installed phi_lite, not the folder of that name here.
export PYTHONSAFEPATH=1
"$env/bin/python" -c 'import numpy, torch; print("NumPy", numpy.__version__, "PyTorch", torch.__version__)'
"$env/bin/python" -m pytest "$@" tests/{ops,registry,cli,aten,frameworks,torch_device}
