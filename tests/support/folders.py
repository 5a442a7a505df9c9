"""Reads folders as someone who has the disk would."""

import subprocess


def bytes_in(*directories):
    """Every file's name and content. Another process reads them: closing a file would drop SQLite's locks."""
    command = ["find", *directories, "-print", "-type", "f", "-exec", "cat", "{}", ";"]
    return subprocess.run(command, capture_output=True, check=True).stdout
