"""The command `scull`, which is a program of its own."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("scull"), ["scull", *sys.argv[1:]])


if __name__ == "__main__":
    main()
