"""The daemon's sequence of loading, changing and saving a config, on real files."""

import yaml

from edged.config.effective import ConfigLoader
from edged.config.loader import read_raw_config
from edged.core.labels import LabelMap

LABEL_MAP = LabelMap(("person", "car", "dog"), 3)


def make_triangle(size):
    return [[0.0, 0.0], [size, 0.0], [size, size]]


class ConfigSession:
    def __init__(self, path, tree):
        self._path, self._loader = path, None
        self.restart(tree)

    @property
    def values(self):
        return self.effective.get_tunable_values()

    @property
    def camera(self):
        return self.effective.config.cameras["front"]

    def restart(self, tree=None, assignments=()):
        self.stop()
        self._loader = ConfigLoader(lambda: read_raw_config(self._path, assignments))
        self.effective = None
        self.reload(tree)

    def reload(self, tree=None):
        if tree is not None:
            self._path.write_text(yaml.safe_dump(tree))
        self.effective = self._loader.load(self.effective).validate_labels(LABEL_MAP)
        self.save_overrides()

    def send_command(self, command):
        self.effective = self.effective.apply_command(command, LABEL_MAP)
        self.save_overrides()

    def save_overrides(self):
        self.effective = self._loader.merge_stored_overrides(self.effective, LABEL_MAP)
        self._loader.save_overrides(self.effective)

    def stop(self):
        if self._loader:
            self._loader.close()
