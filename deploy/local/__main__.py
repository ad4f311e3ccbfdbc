"""`python -m deploy.local start [--feed] | stop`, which `make services` and `make services-stop` call."""

import sys

from deploy.local.service import DOWNLOAD_DIRECTORY, ServiceUnavailableError
from deploy.local.simulated_ward import SimulatedWard
from deploy.local.stack import Stack, write_settings
from tocsin.config.settings import HttpSettings

stack = Stack(DOWNLOAD_DIRECTORY.parent / "services", ports=(19092, 15432, 18001))
config_path = stack.root_directory / "tocsin.toml"
ward = SimulatedWard(config_path, HttpSettings().port)

if sys.argv[1:] == ["stop"]:
    ward.stop()
    stack.stop()
    sys.exit()

try:
    stack.start()
    for service in stack.services:
        print(f"{service.name} is listening on 127.0.0.1:{service.port}")
    write_settings(config_path, *stack.services, isolated=False)
    print(f"To use them: export TOCSIN_CONFIG={config_path}")
    if "--feed" in sys.argv:
        print(f"A worker is scoring a simulated ICU. Its board: {ward.start()}")
except ServiceUnavailableError as error:
    sys.exit(f"{error}\n`make services-stop` stops whatever did start.")
