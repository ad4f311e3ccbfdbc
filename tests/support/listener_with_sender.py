"""Runs in a network namespace: serves C-STORE on port 11112 for as long as a command runs."""

import subprocess
import sys

from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.dicom.listener import StoreServer
from tocsin.config.settings import Settings
from tocsin.store.schema_version import open_database

database_url, inbox, *command = sys.argv[1:]
StoreServer(Settings(images={"inbox": inbox}), DatabaseBus(open_database(database_url, create=True)))
subprocess.run(command, check=True)
