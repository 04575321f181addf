"""Write the tasks and their attachments to a folder: python -m evaluation.suite FOLDER"""

import argparse
from pathlib import Path

from evaluation.suite import write

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
print(write(parser.parse_args().folder))
