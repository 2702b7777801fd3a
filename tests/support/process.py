"""`keelwatch serve` as users run it."""

import os
import re
import subprocess
import sys

from tests.support.client import ADMIN_TOKEN, Client

KEELWATCH = [sys.executable, "-m", "keelwatch"]


class ServerProcess(Client):
    def __init__(self, folder, config=None, flags=(), **variables):
        self.data_dir = folder / "data"
        self.config_file = folder / "keelwatch.yaml"
        self._command = [*KEELWATCH, "serve", "--port", "0", *flags]
        if config is not None:
            self.config_file.write_text(config)
            self._command += ["--config", str(self.config_file)]
        defaults = {"KEELWATCH_DATA_DIR": str(self.data_dir), "KEELWATCH_ADMIN_TOKEN": ADMIN_TOKEN}
        self._environment = os.environ | defaults | variables

    def __enter__(self):
        self.process = subprocess.Popen(
            self._command, env=self._environment, stdout=subprocess.PIPE, text=True
        )
        self.connect(re.search(r"ready at (\S+)", self.process.stdout.readline())[1])
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def stop(self):
        """Shut down cleanly, and return what was printed after the first line."""
        self.process.terminate()
        printed = self.process.stdout.read()
        assert self.process.wait(30) == 0
        return printed
