"""A decoder that crashes on one file. It is a separate module so that a decoder process can import it."""

import os
import signal

from tocsin.adapters.dicom.decoder_pool import read_image


def crash_on_poison(path, limits, geometry):
    if path.name == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    return read_image(path, limits, geometry)
