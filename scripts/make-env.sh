#!/bin/sh
# Creates .env/, or brings it up to date, and installs the checkout into it.
# INSTALLER=micromamba|mamba|conda|pip overrides the choice of tool.
# Arguments are more packages that must come from the same place as torch.
set -eu
cd "$(dirname "$0")/.."
prefix="$PWD/.env"

if [ -f "$prefix/pyvenv.cfg" ]; then INSTALLER=pip; fi
for tool in micromamba mamba conda; do
    if [ -z "${INSTALLER:-}" ] && command -v "$tool" >/dev/null 2>&1; then INSTALLER=$tool; fi
done

if [ "${INSTALLER:-pip}" = pip ]; then
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON.")'
    [ -x "$prefix/bin/python" ] || "$python" -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet "${TORCH:-torch==2.13.0}" "$@"
elif [ -d "$prefix/conda-meta" ]; then
    case $INSTALLER in
        micromamba) micromamba install --yes --quiet --prefix "$prefix" --file environment.yml ;;
        *) "$INSTALLER" env update --quiet --prefix "$prefix" --file environment.yml ;;
    esac
else
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$INSTALLER" env create --quiet --prefix "$prefix" --file environment.yml
fi
if [ $# -gt 0 ] && [ -d "$prefix/conda-meta" ]; then
    "$INSTALLER" install --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
fi

"$prefix/bin/python" -m pip install --quiet --editable ".[dev]"
