#!/bin/sh
# install.sh worker|triton PREFIX [DEVICE], from the checkout's root: all that either image installs.
set -eu
kind=$1 prefix=$2 device=${3:-auto}

"${PYTHON:-python3}" -m venv "$prefix"
"$prefix/bin/pip" install --quiet uv
install() { "$prefix/bin/uv" pip install --quiet --compile-bytecode --python "$prefix/bin/python" "$@"; }

if [ "$kind" = worker ]; then
    install --group worker
    install --no-deps .
else
    install . 'torch==2.16.*'
    # The backbones are in the image, so that the server needs no internet access.
    "$prefix/bin/tocsin" models pull "$prefix/weights"
    TOCSIN_MODELS__DEVICE=$device "$prefix/bin/tocsin" models export "$prefix/repository" --config "$prefix/weights/models.toml"
    chmod -R a+rX "$prefix/weights" "$prefix/repository"
fi
"$prefix/bin/pip" uninstall --quiet --yes uv
