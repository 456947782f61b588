from pathlib import Path

from magika import Magika


def load(**files):
    magika = Magika()
    paths = [Path(file) for file in files.values()]
    return lambda: {
        name: (str(found.output.label), found.score) for name, found in zip(files, magika.identify_paths(paths))
    }
